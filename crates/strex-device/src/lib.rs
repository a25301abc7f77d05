//! Devices, streams and buffers that order themselves, over any strex backend.

mod device;
mod setup;

pub use device::Device;
pub use setup::*;
pub use strex_platform::{
    Architecture, Description, DeviceInfo, Error, ErrorKind, Platform, Registry, Result,
};
