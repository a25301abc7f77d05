//! A pooled event, and what its completion proves.

use std::sync::Arc;

use strex_platform::{EventHandle, Result, process};

use crate::{Hub, Stamp, Stamps, release, slots};

/// A recorded event, with its stream's last stamp and clock as they were just before the recording.
/// When the event completes, all of those stamps are complete.
pub(crate) struct Mark {
    pub(crate) stamp: Stamp,
    pub(crate) clock: Stamps,
    pub(crate) event: EventHandle,
    pub(crate) hub: Arc<Hub>,
}

impl Mark {
    pub(crate) fn query(&self) -> Result<bool> {
        // SAFETY: the mark owns the event, which was recorded outside any capture.
        let complete = self.hub.call(|executor| unsafe { executor.query_event(self.event) })?;
        if complete {
            self.hub.check_not_stopped()?;
            self.publish();
        }
        Ok(complete)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: as in `query`.
        self.hub.call(|executor| unsafe { executor.synchronize_event(self.event) })?;
        self.hub.check_not_stopped()?;
        self.publish();
        Ok(())
    }

    /// Tells the whole process that the mark's stamps are complete.
    fn publish(&self) {
        self.clock.iter().for_each(slots::complete);
        slots::complete(self.stamp);
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if process::check().is_err() {
            return;
        }
        // Only a complete event may be reused. A stamp has at most one mark, so if the stamp is
        // complete, then this event or one that follows it has completed.
        if self.stamp.is_complete() {
            self.hub.recycle(self.event);
        } else {
            // SAFETY: the mark owns the event, and is going away.
            release("destroying an event", || unsafe {
                self.hub.executor().destroy_event(self.event)
            });
        }
    }
}
