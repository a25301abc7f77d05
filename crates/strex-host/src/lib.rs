#![doc = include_str!("../README.md")]

mod device;
mod health;
mod machine;
mod memory;
mod pool;
pub mod program;
#[doc(hidden)] // Shared with the simulator, which pins this crate's version.
pub mod sanitizer;
mod stream;
mod work;

use std::sync::{Arc, LazyLock};

use strex_platform::{
    Description, DeviceInfo, Error, ErrorKind, Executor, Platform, Result, process,
};

const WAVE_WIDTH: u32 = 32;

/// The process's `host` platform, whose one device is the CPU.
pub fn platform() -> Result<Arc<dyn Platform>> {
    static PLATFORM: LazyLock<Arc<dyn Platform>> = LazyLock::new(new_platform);
    process::check()?;
    Ok(PLATFORM.clone())
}

/// A `host` platform with a device of its own, so that a test can fault it and leave others alone.
pub fn new_platform() -> Arc<dyn Platform> {
    static WATCH: std::sync::Once = std::sync::Once::new();
    WATCH.call_once(process::watch);
    Arc::new(Host::default())
}

#[derive(Debug, Default)]
struct Host(Arc<device::Device>);

fn check_ordinal(ordinal: usize) -> Result<()> {
    if ordinal == 0 {
        return Ok(());
    }
    let message = format!("there is no host device {ordinal}: the CPU is device 0");
    Err(Error::new(ErrorKind::NotFound, message))
}

fn describe() -> DeviceInfo {
    let description = Description::new(0, machine::cpu_name());
    let mut info = DeviceInfo::new(description, machine::memory().total);
    info.is_gpu = false;
    info.multiprocessors = *pool::CORES as u32;
    info.wave_width = WAVE_WIDTH;
    info.max_threads_per_block = program::MAX_THREADS;
    info.max_shared_bytes = program::MAX_SHARED_BYTES;
    info
}

// SAFETY: there is one card, the host, whose executors share its memory and its handles.
unsafe impl Platform for Host {
    fn name(&self) -> &str {
        "host"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceInfo> {
        check_ordinal(ordinal).map(|()| describe())
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn Executor>> {
        check_ordinal(ordinal)?;
        Ok(self.0.clone())
    }
}
