//! Releasing dropped kernels that own handles to their own device.
//!
//! A Rust kernel can own a buffer, which holds the device. If the kernel is dropped while work is
//! queued, the device holds the kernel until that work ends. Normally a later call releases it, but the
//! program may make none. Three things break that cycle:
//!
//! - A handle is dropped, and only buffers have any left.
//! - An allocation has run out of memory.
//! - The device has had no new work for a while.
//!
//! The release runs on a thread of its own, because a kernel's drop is the user's code, and the caller
//! may hold locks. The caller waits only for a short time, because the kernel may own nothing of ours.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use strex_event::Stamps;
use strex_platform::{Result, process};

use crate::Device;
use crate::api::device::WeakDevice;

/// A device that has had no new work for this long may have been abandoned.
const IDLE_TIME: Duration = Duration::from_millis(200);

/// How long a call waits for a release.
const PATIENCE: Duration = Duration::from_secs(1);

impl Device {
    /// Notes that a kernel has been loaded that could own handles.
    pub(crate) fn expect_owning_kernels(&self) {
        if !self.work().has_owning_kernels.swap(true, Relaxed) {
            self.card().add_kernel_owner(self.downgrade());
        }
    }

    /// Drops a module or a graph once `stamps` are complete.
    pub(crate) fn retire(&self, stamps: Stamps, value: Arc<dyn Any + Send + Sync>) {
        if self.work().retire(stamps, value) {
            let (device, queued) = (self.downgrade(), self.work().all());
            // Without the thread, the next call that loads, trims or synchronizes still releases it.
            let _ = process::spawn("strex-release", move || device.watch(queued));
        }
    }

    /// Releases what is retired once its work ends, if a kernel among that could own handles. Says
    /// whether that happened.
    #[cold]
    pub(crate) fn release_retired(&self) -> bool {
        let work = self.work().retired_work();
        if !self.work().is_watched() || work.is_none() && !self.work().releasing.is_locked() {
            return false;
        }
        let (device, (done, finished)) = (self.downgrade(), mpsc::channel());
        let release = move || done.send(device.release(&work.unwrap_or_default()));
        process::spawn("strex-release", release).is_ok() && finished.recv_timeout(PATIENCE).is_ok()
    }
}

impl WeakDevice {
    /// Releases what is retired whenever the device is idle, until nothing is retired.
    fn watch(&self, mut seen: Stamps) -> Option<()> {
        loop {
            std::thread::sleep(IDLE_TIME);
            let look = |device: Device| Some((device.work().watched_work()?, device.work().all()));
            let (work, queued) = self.upgrade().and_then(look)?;
            if queued.iter().all(|stamp| seen.covers(stamp)) {
                self.release(&work).ok()?;
            }
            seen = queued;
        }
    }

    /// This holds no handle while it waits, so the program's last drop stays the last.
    fn release(&self, work: &Stamps) -> Result<()> {
        process::delay_exit(|| {
            work.outlast()?;
            if let Some(device) = self.upgrade() {
                let _turn = device.work().releasing.lock();
                device.work().release_behind(work);
            }
            Ok(())
        })
    }
}
