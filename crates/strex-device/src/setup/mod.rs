//! From options and the environment to open devices.
//!
//! [`Options`] and an [`Environment`] resolve to [`Settings`]. Discovery picks a platform and its
//! cards from those without creating a context. A [`Runtime`] holds the result, and works out a
//! device's memory limit and `Config` when that device is first opened.

mod config;
mod discovery;
mod environment;
mod limit;
mod notice;
mod options;
mod resolve;
mod runtime;
mod settings;
mod unified;
mod values;

pub(crate) use config::{Config, numbered_path};
pub use discovery::{BusAdjacency, DeviceEntry, IgnoredCard, UnavailablePlatform};
pub use environment::Environment;
pub(crate) use notice::Notice;
pub use options::Options;
pub use runtime::Runtime;
pub use settings::{Origin, Setting, Settings};
pub use strex_bfc::{MemoryKind, Policy as AllocatorPolicy};
pub(crate) use unified::UnifiedMemory;
