//! An open device, and the one way into its driver.
//!
//! Every call runs inside [`Binding::run`] or [`Binding::release`], which make the device's context
//! current. They ask the driver for the current context each time, since foreign code may change
//! it.
//!
//! If the thread had another context, it is put back afterwards, so that a drop on a framework's
//! thread does not move that thread to another device. A thread that had none keeps this one, which
//! saves its later calls two switches each.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use parking_lot::Mutex;
use strex_platform::{
    Capture, Compiler, ContextHandle, DeviceInfo, ErrorKind, Executor, GraphHandle, GraphNodes,
    LabelRanges, ModuleHandle, Occupancy, Peer, Result, Variables, VirtualMemory, process,
};

use super::api::{Core, Graph};
use super::driver::Driver;
use super::pages::PageMapper;
use super::records::Records;
use super::{Context, DeviceId, Quirks, Vendor};
use crate::Outcome;

/// A device's context, and the driver that it belongs to.
#[derive(Debug)]
pub(super) struct Binding<V: Vendor> {
    pub(super) driver: &'static Driver<V>,
    pub(super) id: DeviceId,
    pub(super) context: Context,
}

impl<V: Vendor> Clone for Binding<V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<V: Vendor> Binding<V> {
    /// Makes calls with the context current.
    #[inline]
    pub(super) fn run<T>(&self, calls: impl FnOnce(&Core) -> Outcome<T>) -> Result<T> {
        process::check()?;
        self.enter(calls).map_err(|failure| self.driver.error(failure))
    }

    /// As `run`, for calls that free something. After a fork, or once the process is exiting, it
    /// succeeds without freeing.
    pub(super) fn release(&self, what: &str, calls: impl FnOnce(&Core) -> Outcome) -> Result<()> {
        match self.run(calls) {
            Err(error) if error.kind() == ErrorKind::ProcessGone => Ok(()),
            other => other.map_err(|error| error.context(format_args!("releasing {what}"))),
        }
    }

    #[inline]
    fn enter<T>(&self, calls: impl FnOnce(&Core) -> Outcome<T>) -> Outcome<T> {
        let vendor = &self.driver.vendor;
        let before = vendor.current()?;
        let switch = before != self.context;
        if switch {
            // SAFETY: the context came from `open`.
            unsafe { vendor.set_current(self.context) }?;
        }
        let outcome = calls(&self.driver.core);
        if switch && before != 0 {
            // This fails only if foreign code destroyed its context, which leaves nothing to restore.
            // SAFETY: the context came from `current`.
            let _ = unsafe { vendor.set_current(before) };
        }
        outcome
    }
}

/// An open device: the [`Executor`] of both GPU backends.
pub(super) struct GpuExecutor<V: Vendor> {
    pub(super) binding: Binding<V>,
    pub(super) info: DeviceInfo,
    pub(super) pages: Option<PageMapper<V>>,
    /// Each loaded module's image: HIP does not copy it.
    pub(super) images: Mutex<HashMap<ModuleHandle, Vec<u128>>>,
    /// The description that each graph was instantiated from. A capture that replays the graph
    /// copies its nodes from there.
    pub(super) descriptions: Mutex<HashMap<GraphHandle, Graph>>,
    /// Whether there is a link to each peer that was asked for so far, by ordinal.
    pub(super) links: Mutex<BTreeMap<usize, bool>>,
}

impl<V: Vendor> GpuExecutor<V> {
    pub(super) fn open(driver: &'static Driver<V>, ordinal: usize) -> Result<Self> {
        let (id, info) = driver.identify(ordinal)?;
        let context = driver.vendor.open(id).map_err(|failure| {
            driver.error(failure).context(format_args!("opening {} device {ordinal}", V::NAME))
        })?;
        let binding = Binding { driver, id, context };
        let pages = PageMapper::new(&binding);
        let (images, descriptions, links) = Default::default();
        Ok(Self { binding, info, pages, images, descriptions, links })
    }

    pub(super) fn vendor(&self) -> &V {
        &self.binding.driver.vendor
    }

    #[inline]
    pub(super) fn quirks(&self) -> &Quirks {
        &self.binding.driver.quirks
    }

    /// The stream of each event, if [this driver needs that tracked](super::records).
    #[inline]
    pub(super) fn records(&self) -> Option<&Records> {
        self.binding.driver.records.as_ref()
    }
}

impl<V: Vendor> fmt::Debug for GpuExecutor<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(V::NAME).field(&self.info.description).finish()
    }
}

// SAFETY: each method is the driver call of the same meaning, made with the right context current.
unsafe impl<V: Vendor> Executor for GpuExecutor<V> {
    fn make_current(&self) -> Result<ContextHandle> {
        let Binding { driver, context, .. } = self.binding;
        process::check()?;
        if driver.vendor.current() != Ok(context) {
            // SAFETY: the context came from `open`.
            unsafe { driver.vendor.set_current(context) }.map_err(|f| driver.error(f))?;
        }
        Ok(V::handle(context))
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(self.pages.as_ref()?)
    }

    fn virtual_memory_flaw(&self) -> Option<&str> {
        self.quirks().pages_flaw.as_deref()
    }

    fn capture(&self) -> Option<&dyn Capture> {
        self.binding.driver.graphs.as_ref().and(Some(self))
    }

    fn graph_nodes(&self) -> Option<&dyn GraphNodes> {
        self.binding.driver.nodes.as_ref().and(Some(self))
    }

    fn label_ranges(&self) -> Option<&dyn LabelRanges> {
        Some(self.vendor().ranges()?)
    }

    fn peer(&self) -> Option<&dyn Peer> {
        Some(self)
    }

    fn compiler(&self) -> Option<&dyn Compiler> {
        Some(self)
    }

    fn variables(&self) -> Option<&dyn Variables> {
        self.binding.driver.queries.as_ref().and(Some(self))
    }

    fn occupancy(&self) -> Option<&dyn Occupancy> {
        self.binding.driver.queries.as_ref().and(Some(self))
    }
}
