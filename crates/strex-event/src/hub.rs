//! What the timelines of one device share: its executor, its spare events and its fault.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use strex_platform::{
    Error, ErrorKind, EventHandle, EventKind, Executor, Platform, Result, process,
};

/// What the timelines of one device share: its executor, a pool of events, and its fault.
#[derive(Debug)]
pub struct Hub {
    platform: Arc<dyn Platform>,
    executor: Arc<dyn Executor>,
    /// Spare events, ready to be recorded. None of them is still waiting for work.
    events: Mutex<Vec<EventHandle>>,
    fault: OnceLock<Error>,
}

impl Hub {
    /// Makes the hub of a device.
    ///
    /// # Safety
    ///
    /// The executor is one that the platform opened: timelines of one platform exchange events.
    pub unsafe fn new(platform: Arc<dyn Platform>, executor: Arc<dyn Executor>) -> Arc<Self> {
        Arc::new(Self { platform, executor, events: Mutex::default(), fault: OnceLock::new() })
    }

    /// The device's executor.
    #[inline]
    pub fn executor(&self) -> &Arc<dyn Executor> {
        &self.executor
    }

    /// Whether the two devices are of one platform.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.platform, &other.platform)
    }

    /// Fails if the device is lost or [stopped](Self::stop), or the process has forked or is
    /// exiting.
    #[inline]
    pub fn check(&self) -> Result<()> {
        process::check()?;
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.fault.get().is_some_and(|fault| fault.kind() == ErrorKind::DeviceLost)
    }

    /// Stops the device, for when its queued work is going to give wrong results. Every later call
    /// fails with [`ErrorKind::Aborted`] and that message.
    ///
    /// Unlike a lost device, this one may still be running that work. None of it is ever reported
    /// complete, so the memory that it uses is never reused.
    #[cold]
    pub fn stop(&self, message: impl std::fmt::Display) {
        self.fault.get_or_init(|| Error::new(ErrorKind::Aborted, message));
    }

    /// Fails if the device was stopped. A waiter checks this after its event completes, so that a
    /// stopped device's work never counts as complete.
    #[inline]
    pub(crate) fn check_not_stopped(&self) -> Result<()> {
        self.fault.get().filter(|_| !self.is_lost()).cloned().map_or(Ok(()), Err)
    }

    /// Calls the driver, unless [`check`](Self::check) fails. If the call finds the device lost,
    /// every later call gets the same error.
    #[inline(always)]
    pub fn call<T>(&self, call: impl FnOnce(&dyn Executor) -> Result<T>) -> Result<T> {
        self.check()?;
        call(&*self.executor).inspect_err(|error| self.keep_if_lost(error))
    }

    #[cold]
    fn keep_if_lost(&self, error: &Error) {
        if error.kind() == ErrorKind::DeviceLost {
            self.fault.get_or_init(|| error.clone());
        }
    }

    pub(crate) fn spare_event(&self) -> Option<EventHandle> {
        self.events.lock().pop()
    }

    pub(crate) fn new_event(&self) -> Result<EventHandle> {
        self.call(|executor| executor.create_event(EventKind::Order))
    }

    pub(crate) fn recycle(&self, event: EventHandle) {
        self.events.lock().push(event);
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if process::check().is_ok() {
            crate::slots::share_spare_slots(self);
        }
        for &event in self.events.get_mut().iter() {
            // SAFETY: the pool owns the event, and is going away.
            release("destroying an event", || unsafe { self.executor.destroy_event(event) });
        }
    }
}

/// Makes a driver call for a `Drop`, which cannot return an error. Says whether the resource is
/// gone, which it also is if the device is lost.
///
/// A call that fails is tried once more. A second failure is logged as an error that starts with
/// `doing`, and is never returned from an unrelated call. After a fork, or during the exit, nothing
/// is called.
pub fn release(doing: &str, mut call: impl FnMut() -> Result<()>) -> bool {
    let mut attempt = || match process::delay_exit(&mut call) {
        Err(error) if error.kind() == ErrorKind::DeviceLost => Ok(()),
        outcome => outcome,
    };
    let Err(first) = attempt() else { return true };
    if first.kind() == ErrorKind::ProcessGone {
        return false;
    }
    let outcome = attempt();
    match &outcome {
        Ok(()) => tracing::warn!("{doing} failed, and worked on a second try: {first}"),
        Err(error) => tracing::error!("{doing} failed: {error}"),
    }
    outcome.is_ok()
}
