//! A family of devices, and what is known of each before it is opened.

use std::fmt::Debug;
use std::sync::Arc;

use crate::{Description, Executor, Result};

/// A family of devices behind one driver, such as all CUDA cards.
///
/// A backend implements this and [`Executor`], and is added to a [`Registry`](crate::Registry). The
/// example `backend` of the `strex` crate is a whole one.
///
/// # Safety
///
/// The safe API passes events, pinned memory and addresses between a platform's devices. So all of
/// its executors belong to one driver, and an ordinal always opens the card that the driver knows by
/// that number.
pub unsafe trait Platform: Debug + Send + Sync + 'static {
    /// The platform's name, in lower case, such as `cuda`.
    fn name(&self) -> &str;

    /// How many devices the driver shows to this process.
    fn device_count(&self) -> Result<usize>;

    /// Describes a device without creating a context on it.
    fn describe(&self, ordinal: usize) -> Result<DeviceInfo>;

    /// Opens a device. Executors for the same ordinal share its memory and its handles.
    fn open(&self, ordinal: usize) -> Result<Arc<dyn Executor>>;
}

/// The fixed properties of a device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its number, name, PCI bus id and architecture.
    pub description: Description,
    /// False for the CPU.
    pub is_gpu: bool,
    /// Whether it is a GPU that is built into the processor, and has no memory chips of its own.
    pub is_integrated: bool,
    /// The size of its memory, in bytes.
    pub total_memory: u64,
    /// Its multiprocessors, as the driver counts them.
    pub multiprocessors: u32,
    /// The threads in a warp or wave.
    pub wave_width: u32,
    /// The most threads that a block can have.
    pub max_threads_per_block: u32,
    /// The most shared memory that a block can have, in bytes.
    pub max_shared_bytes: u32,
    /// Its UUID, as the vendor's visibility variables spell it (`GPU-…`).
    pub uuid: Option<String>,
}

impl DeviceInfo {
    /// A discrete GPU with one multiprocessor, waves of 32, and blocks of up to 1,024 threads and 48 KiB.
    /// Set the fields that differ.
    pub fn new(description: Description, total_memory: u64) -> Self {
        Self {
            description,
            is_gpu: true,
            is_integrated: false,
            total_memory,
            multiprocessors: 1,
            wave_width: 32,
            max_threads_per_block: 1024,
            max_shared_bytes: 48 << 10,
            uuid: None,
        }
    }
}
