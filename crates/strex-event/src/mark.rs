//! A pooled event, and what its completion proves.

use std::sync::Arc;

use strex_platform::{EventHandle, Result, process};

use crate::{Hub, Stamp, Stamps, release, slots};

/// A recorded event, with its stream's last stamp and clock as they were just before.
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
        // A stamp has at most one mark, so only this event or a later one can have completed it.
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
