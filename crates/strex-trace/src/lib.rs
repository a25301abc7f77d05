#![doc = include_str!("../README.md")]

#[cfg(feature = "replay")]
mod dump;
#[cfg(feature = "replay")]
mod history;
#[cfg(feature = "replay")]
mod json;
#[cfg(feature = "replay")]
mod profile;
#[cfg(feature = "replay")]
mod read;
#[cfg(feature = "replay")]
mod replay;
#[cfg(feature = "report")]
mod report;
#[cfg(feature = "replay")]
mod rmm;
#[cfg(feature = "snapshot")]
mod snapshot;
#[cfg(feature = "replay")]
mod text;
#[cfg(feature = "replay")]
mod timeline;
#[cfg(feature = "replay")]
mod trace;

#[cfg(feature = "replay")]
pub use read::{Contents, ReadError, Reader};
#[cfg(feature = "replay")]
pub use replay::{Failure, Place, Placement, Replay};
#[cfg(feature = "report")]
pub use report::Report;
#[cfg(feature = "replay")]
pub use strex_bfc::{MemoryKind, Policy};
pub use strex_recorder::Recorder;
#[cfg(feature = "replay")]
use strex_recorder::{FORMAT_VERSION, UNIT};
#[cfg(feature = "replay")]
pub use timeline::Timeline;
#[cfg(feature = "replay")]
pub use trace::{Event, Request, Trace};
