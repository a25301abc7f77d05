//! The bugs that the checks find, and their messages.

use std::ops::Range;

use strex_platform::{Check, Error, ErrorKind};

use super::Plan;
use super::history::{Kind, Record};
use super::order::{Moment, Order};
use super::regions::{Miss, Owner, Region, Regions};
use crate::program::Line;

/// The calls that a thread is in, as offsets in its library. The innermost is first, and zeros follow.
pub(super) type Calls = [u32; 6];

/// The longest part of a source line that a message quotes, in characters.
const LONGEST_QUOTE: usize = 160;

/// An access, as its thread was about to make it.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) kind: Kind,
    pub(super) range: Range<u64>,
}

pub(super) enum Bug {
    Miss(Access, Miss),
    Misaligned {
        address: u64,
        alignment: u64,
    },
    Index {
        index: i64,
        array: String,
    },
    Race(Access, Record),
    Unwritten(Access),
    OtherBarrier {
        other: u32,
        there: Calls,
    },
    NotInMask {
        mask: u64,
    },
    /// The other thread waits there, or else has come to the end of the kernel.
    AbsentLane {
        mask: u64,
        other: u32,
        there: Option<Calls>,
    },
    ReturnedLane {
        mask: u64,
        lane: u32,
    },
    StaticShared {
        bytes: u64,
    },
    TotalShared {
        bytes: u64,
    },
    /// The sanitizer itself has run out of memory.
    NoRoom,
}

/// A bug, and the thread that met it.
pub(super) struct Found {
    pub(super) bug: Bug,
    pub(super) at: Moment,
    pub(super) calls: Calls,
}

impl Bug {
    pub(super) fn check(&self) -> Option<Check> {
        Some(match self {
            Self::Miss(
                _,
                Miss::ReadOnly(Region { owner: Owner::Declared(_), .. }) | Miss::Undeclared(_),
            ) => Check::Declarations,
            Self::Miss(..) | Self::Misaligned { .. } | Self::Index { .. } => Check::Bounds,
            Self::Race(..) => Check::Races,
            Self::Unwritten(_) => Check::Uninitialised,
            Self::OtherBarrier { .. }
            | Self::NotInMask { .. }
            | Self::AbsentLane { .. }
            | Self::ReturnedLane { .. } => Check::Barriers,
            Self::StaticShared { .. } | Self::TotalShared { .. } => Check::Launches,
            Self::NoRoom => return None,
        })
    }
}

/// What a message needs to know of the launch.
pub(super) struct Report<'a> {
    pub(super) plan: &'a Plan,
    pub(super) order: &'a Order,
    pub(super) regions: &'a Regions,
}

impl Report<'_> {
    pub(super) fn error(&self, Found { bug, at, calls }: &Found) -> Error {
        let Plan { grid, card, .. } = self.plan;
        let mut lines = vec![self.line(calls)];
        let here = place(&lines[0]);
        let mut elsewhere = |calls: &[u32]| {
            lines.push(self.line(calls));
            place(&lines[1])
        };
        let beside = |&thread: &u32| format!("thread {}", coordinates(thread.into(), grid.threads));
        let in_wave = |mask| format!("is in a warp function with the mask {mask:#x}");
        let deed = match bug {
            Bug::Miss(access, miss) => self.miss(access, miss),
            Bug::Misaligned { address, alignment } => format!(
                "uses {} as a type that must be aligned to {alignment} bytes",
                self.address(*address)
            ),
            Bug::Index { index, array } => {
                format!("uses the index {index}, which is outside an array of the type {array}")
            }
            Bug::Race(access, earlier) => format!(
                "{}, and at {}, {} {} there too, with nothing to order the two",
                self.access(access),
                elsewhere(&[earlier.place]),
                self.thread(earlier.moment()),
                verb(earlier.kind()),
            ),
            Bug::Unwritten(access) => format!("{}, which nothing has written", self.access(access)),
            Bug::OtherBarrier { other, there } => format!(
                "waits at a barrier, but {} waits at a different barrier, at {}",
                beside(other),
                elsewhere(there)
            ),
            Bug::NotInMask { mask } => format!("{}, which leaves out its own lane", in_wave(mask)),
            Bug::AbsentLane { mask, other, there } => format!(
                "{}, but {} is in that mask and {}",
                in_wave(mask),
                beside(other),
                there
                    .map_or("never reaches it".into(), |at| format!("waits at {}", elsewhere(&at)))
            ),
            Bug::ReturnedLane { mask, lane } => {
                format!(
                    "{} and reads lane {lane}, which has returned or does not exist",
                    in_wave(mask)
                )
            }
            Bug::StaticShared { bytes } => format!(
                "brings the static shared memory to {bytes} bytes, but a kernel can have only {}; \
                 more must be `extern __shared__`",
                card.static_shared_bytes
            ),
            Bug::TotalShared { bytes } => format!(
                "brings the static and dynamic shared memory to {bytes} bytes, but the card has {}",
                card.shared_bytes
            ),
            Bug::NoRoom => "the process has no memory left for the records of its accesses".into(),
        };
        let Some(check) = bug.check() else {
            let message = format!("cannot check kernel `{}`: {deed}", self.plan.kernel.name());
            return Error::new(ErrorKind::DeviceLost, message);
        };
        let mut quotes = Vec::from_iter(lines.iter().flatten().filter_map(quote));
        quotes.dedup();
        let problem = format!("at {here}, {} {deed}{}", self.thread(*at), quotes.concat());
        super::error(ErrorKind::DeviceLost, &self.plan.kernel, check, &problem)
    }

    fn line(&self, calls: &[u32]) -> Option<Line> {
        self.plan.layout.line(calls.iter().filter(|&&call| call != 0).map(|&call| call.into()))
    }

    fn thread(&self, at: Moment) -> String {
        let (grid, block) = (&self.plan.grid, self.order.block_of(at) as u64);
        let thread = coordinates(at.thread.into(), grid.threads);
        format!("thread {thread} of block {}", coordinates(block, grid.blocks))
    }

    fn access(&self, access: &Access) -> String {
        format!("{} at {}", action(access), self.address(access.range.start))
    }

    fn address(&self, address: u64) -> String {
        let region = self.regions.at(address);
        region.map_or(format!("{address:#x}"), |region| self.offset(address, region))
    }

    fn offset(&self, address: u64, region: &Region) -> String {
        let label = region.buffer.as_ref().and_then(|buffer| buffer.label.as_ref());
        let label = label.map(|label| format!(" labelled {label:?}")).unwrap_or_default();
        let name = match &region.owner {
            Owner::Declared(Some(index)) => {
                let name = self.plan.kernel.head().parameter(*index);
                format!("argument {} (`{name}`){label}", index + 1)
            }
            Owner::Declared(None) => format!("an `Indirect` buffer{label}"),
            Owner::Undeclared => format!("a buffer{label}"),
            Owner::Variable(name) => format!("the variable `{name}`"),
            Owner::Constant => "the module's constants".into(),
            Owner::Shared(name) => format!("the shared array `{name}`"),
            Owner::DynamicShared => "the dynamic shared memory".into(),
        };
        format!("offset {} of {name}", address.wrapping_sub(region.range.start) as i64)
    }

    fn miss(&self, access: &Access, miss: &Miss) -> String {
        let (action, address) = (action(access), access.range.start);
        let sized = |region: &Region| {
            let bytes = region.range.end - region.range.start;
            format!("{}, which has {bytes} bytes", self.offset(address, region))
        };
        // An index that is far out of bounds can land anywhere.
        let declared =
            self.regions.iter().filter(|region| matches!(region.owner, Owner::Declared(_)));
        let nearest = declared.min_by_key(|region| region.distance(address));
        let nearest =
            nearest.map(|region| format!("; that is {}", sized(region))).unwrap_or_default();
        match miss {
            Miss::ReadOnly(region) if region.owner == Owner::Constant => {
                format!("{action} at {}, which cannot be written", self.offset(address, region))
            }
            Miss::ReadOnly(region) => format!(
                "{action} at {}, which the launch declares as read; pass it as `&mut`",
                self.offset(address, region)
            ),
            Miss::Outside(region) => format!("{action} out of bounds, at {}", sized(region)),
            Miss::Undeclared(region) => format!(
                "{action} at {}, which the launch does not declare{nearest}. If the access is meant, \
                 declare the buffer with `Indirect`",
                self.offset(address, region)
            ),
            Miss::Wild if address < crate::program::GAP => {
                format!("{action} out of bounds, at offset {address} of a null pointer")
            }
            Miss::Wild => {
                format!(
                    "{action} out of bounds, at {address:#x}, which is in no live buffer{nearest}"
                )
            }
        }
    }
}

fn verb(kind: Kind) -> &'static str {
    match kind {
        Kind::Read | Kind::VolatileRead => "reads",
        Kind::Write | Kind::Repeated | Kind::Signal => "writes",
        Kind::Atomic | Kind::Compare => "atomically updates",
        Kind::BlockAtomic => "atomically updates, for its own block only,",
    }
}

fn action(Access { kind, range }: &Access) -> String {
    match range.end.wrapping_sub(range.start) {
        1 => format!("{} 1 byte", verb(*kind)),
        bytes => format!("{} {bytes} bytes", verb(*kind)),
    }
}

fn coordinates(number: u64, [width, height, _]: [u32; 3]) -> String {
    let (width, height) = (u64::from(width), u64::from(height));
    format!("({}, {}, {})", number % width, number / width % height, number / width / height)
}

fn place(line: &Option<Line>) -> String {
    line.as_ref().map_or("an unknown line".into(), Line::to_string)
}

fn quote(line: &Line) -> Option<String> {
    let text = line.text.as_ref()?.trim_start_matches('\u{feff}').trim();
    Some(format!("\n    {line}: {}", String::from_iter(text.chars().take(LONGEST_QUOTE))))
}
