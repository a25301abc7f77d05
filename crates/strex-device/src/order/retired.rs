//! Releasing dropped kernels that own handles to their own device.
//!
//! A Rust kernel can own a buffer, and a buffer holds a handle to its device. If the kernel is
//! dropped while work is queued, it is *retired*: the device keeps it until that work ends. The
//! device and the kernel then keep each other alive. Normally a later call releases the kernel, but
//! the program may make none. So it is also released when:
//!
//! - a handle to the device is dropped, and buffers hold all the handles that remain;
//! - an allocation has run out of memory; or
//! - the device has had no new work for a while.
//!
//! The release runs on a thread of its own, because a kernel's drop is the user's code, and the
//! caller may hold locks. The caller waits for that thread only briefly, because the kernel may own
//! no buffer, and then the wait gains nothing.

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

/// How long a call waits for the thread that releases retired kernels.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

impl Device {
    /// Notes that a kernel has been loaded that could own handles.
    pub(crate) fn expect_owning_kernels(&self) {
        if !self.timelines().has_owning_kernels.swap(true, Relaxed) {
            self.card().add_kernel_owner(self.downgrade());
        }
    }

    /// Drops a module or a graph once `stamps` are complete.
    pub(crate) fn retire(&self, stamps: Stamps, value: Arc<dyn Any + Send + Sync>) {
        if self.timelines().retire(stamps, value) {
            let (device, queued) = (self.downgrade(), self.timelines().all());
            // Without the thread, the next call that loads, trims or synchronizes still releases it.
            let _ = process::spawn("strex-release", move || device.watch(queued));
        }
    }

    /// Waits for the work of the retired modules and graphs, and releases them. It does so only if
    /// a kernel among them could own handles. Says whether a release finished in time.
    #[cold]
    pub(crate) fn release_retired(&self) -> bool {
        let work = self.timelines().retired_work();
        if !self.timelines().is_watched()
            || work.is_none() && !self.timelines().releasing.is_locked()
        {
            return false;
        }
        let (device, (done, finished)) = (self.downgrade(), mpsc::channel());
        let release = move || done.send(device.release(&work.unwrap_or_default()));
        process::spawn("strex-release", release).is_ok()
            && finished.recv_timeout(RELEASE_TIMEOUT).is_ok()
    }
}

impl WeakDevice {
    /// The body of the watching thread. It releases what is retired whenever the device has had no
    /// new work for `IDLE_TIME`, and ends when nothing is left. `seen` is the work queued so far.
    fn watch(&self, mut seen: Stamps) -> Option<()> {
        loop {
            std::thread::sleep(IDLE_TIME);
            let look = |device: Device| {
                Some((device.timelines().watched_work()?, device.timelines().all()))
            };
            let (work, queued) = self.upgrade().and_then(look)?;
            if queued.iter().all(|stamp| seen.covers(stamp)) {
                self.release(&work).ok()?;
            }
            seen = queued;
        }
    }

    /// Waits for `work`, and releases what was retired behind it.
    ///
    /// It holds no handle to the device while it waits. So if the program drops its last handle
    /// meanwhile, the device closes on the program's thread.
    fn release(&self, work: &Stamps) -> Result<()> {
        process::delay_exit(|| {
            work.outlast()?;
            if let Some(device) = self.upgrade() {
                let _turn = device.timelines().releasing.lock();
                device.timelines().release_finished(work);
            }
            Ok(())
        })
    }
}
