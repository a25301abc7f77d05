#![doc = include_str!("../README.md")]

mod future;
mod hub;
mod manager;
mod mark;
mod queue;
mod slots;
mod stamp;
mod timeline;

// `queue` takes its primitives from here, so that a test can give it loom's instead.
use std::sync;

pub use future::Completion;
pub use hub::{Hub, release};
pub use stamp::{Stamp, Stamps};
pub use timeline::Timeline;
