//! How an allocator is set up.

use std::fmt;
use std::time::Duration;

/// How blocks are cut and how regions grow. It prints as `tight` or `tensorflow`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Policy {
    /// Exact best fit with exact splits. Regions grow by a fraction of what is held.
    #[default]
    Tight,
    /// On regions, every block goes where TensorFlow's allocator puts it. A hole under twice the
    /// request is not split, and each region is twice the last.
    TensorFlow,
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tight => "tight",
            Self::TensorFlow => "tensorflow",
        })
    }
}

/// What the allocator asks its source for. It prints as `regions` or `pages`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum MemoryKind {
    /// Plain allocations. A block never spans two.
    Regions,
    /// A reserved range that is mapped as it is needed, and remapped under pressure.
    Pages,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Regions => "regions",
            Self::Pages => "pages",
        })
    }
}

/// An allocator's settings.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Options {
    pub(crate) limit: u64,
    pub(crate) policy: Policy,
    pub(crate) memory: Option<MemoryKind>,
    pub(crate) growth: bool,
    pub(crate) garbage_collection: bool,
    pub(crate) min_region: u64,
    pub(crate) fragmentation_fraction: f64,
    pub(crate) wait: Duration,
}

impl Options {
    /// No limit, the tight policy, growth and collection on, and no waiting.
    pub fn new() -> Self {
        Self {
            limit: u64::MAX,
            policy: Policy::Tight,
            memory: None,
            growth: true,
            garbage_collection: true,
            min_region: 2 << 20,
            fragmentation_fraction: 0.0,
            wait: Duration::ZERO,
        }
    }

    /// The most to hold from the source at any moment; with pages, in whole pages. `u64::MAX` is no
    /// limit.
    pub fn limit(mut self, bytes: u64) -> Self {
        self.limit = bytes;
        self
    }

    /// How blocks are cut and how regions grow.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// The kind of memory. Unless this is set, the tight policy uses pages if the limit holds one,
    /// and TensorFlow's uses regions. A source without pages always gives regions, as
    /// [`Allocator::memory`](crate::Allocator::memory) then says.
    pub fn memory(mut self, memory: MemoryKind) -> Self {
        self.memory = Some(memory);
        self
    }

    /// Whether to take memory as it is needed. If off, the first allocation takes the whole limit,
    /// or as much of it as the source gives. With no limit, the allocator grows in either case.
    pub fn growth(mut self, on: bool) -> Self {
        self.growth = on;
        self
    }

    /// Whether an allocation may give free regions and pages back to the source to make room.
    pub fn garbage_collection(mut self, on: bool) -> Self {
        self.garbage_collection = on;
        self
    }

    /// The smallest region that growth asks for while the limit allows: 2 MiB unless set.
    pub fn min_region(mut self, bytes: u64) -> Self {
        self.min_region = bytes;
        self
    }

    /// If positive, TensorFlow's policy wastes less than this fraction of the limit in one block,
    /// instead of less than 128 MiB.
    pub fn fragmentation_fraction(mut self, fraction: f64) -> Self {
        self.fragmentation_fraction = fraction;
        self
    }

    /// How long [`SharedAllocator::allocate`](crate::SharedAllocator::allocate) waits for other
    /// threads' frees before it reports that memory has run out.
    pub fn wait(mut self, timeout: Duration) -> Self {
        self.wait = timeout;
        self
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
