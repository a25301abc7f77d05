#![doc = include_str!("../README.md")]

mod record;

#[cfg(feature = "replay")]
mod read;
#[cfg(feature = "replay")]
mod replay;
#[cfg(feature = "report")]
mod report;
#[cfg(feature = "snapshot")]
mod snapshot;
#[cfg(feature = "replay")]
mod text;
#[cfg(feature = "replay")]
mod trace;

#[cfg(feature = "replay")]
pub use read::{ReadError, Reader};
pub use record::Recorder;
#[cfg(feature = "replay")]
pub use replay::{Failure, Place, Placement, Replay};
#[cfg(feature = "report")]
pub use report::Report;
#[cfg(feature = "replay")]
pub use strex_bfc::{MemoryKind, Policy};
#[cfg(feature = "replay")]
pub use trace::{Event, Request, Trace};

/// The version of the text format that this crate writes, and the newest that it reads.
const FORMAT_VERSION: u32 = 1;

/// Every block's size and address are multiples of this.
const UNIT: u64 = 256;
