//! Freeing a device whose only remaining handles belong to its own dropped kernels.
//!
//! A Rust kernel can own a buffer, which holds the device. If the kernel is dropped while work is
//! queued, the device holds the kernel until that work ends. Normally a later call releases it, but the
//! program may make none. Two things break that cycle:
//!
//! - When a handle is dropped and only buffers have any left, the drop waits for the work.
//! - For kernels that own other handles, a thread looks after a while.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use strex_event::Stamps;
use strex_platform::process;

use crate::Device;

/// How long the thread leaves the release to the program's own calls.
const PATIENCE: Duration = Duration::from_millis(200);

impl Device {
    /// Drops a module or a graph once `stamps` are complete.
    pub(crate) fn retire(&self, stamps: Stamps, value: Arc<dyn Any + Send + Sync>) {
        if self.work().retire(stamps, value) {
            self.watch_retired();
        }
    }

    /// Starts the thread, which ends when nothing is retired.
    fn watch_retired(&self) {
        let weak = self.downgrade();
        let watch = move || loop {
            std::thread::sleep(PATIENCE);
            // It holds no handle while it waits, so the program's last drop stays the last.
            let Some(work) = weak().and_then(|device| device.work().watched_work()) else { return };
            let released = process::delay_exit(|| {
                work.outlast()?;
                weak().inspect(|device| device.work().release_behind(&work));
                Ok(())
            });
            if released.is_err() {
                return;
            }
        };
        // Without the thread, the next call that loads, trims or synchronizes still releases them.
        let _ = process::spawn("strex-release", watch);
    }

    /// Waits for the work of what is retired and releases it, if a kernel among that could own handles.
    #[cold]
    pub(crate) fn release_retired(&self) {
        if self.work().is_watched()
            && let Some(work) = self.work().retired_work()
            && process::delay_exit(|| work.outlast()).is_ok()
        {
            self.work().release_behind(&work);
        }
    }
}
