#![doc = include_str!("../README.md")]

mod future;
mod hub;
mod lock;
mod manager;
mod mark;
mod slots;
mod stamp;
mod stamps;
mod timeline;

pub use future::Completion;
pub use hub::{Hub, release};
#[doc(hidden)] // For the buffers of `strex-device`.
pub use lock::FairLock;
pub use stamp::Stamp;
pub use stamps::Stamps;
pub use timeline::Timeline;
