//! What the calling thread is in the middle of: a raw scope, a capture, or labelled work.

use std::cell::{Cell, RefCell};
use std::thread::LocalKey;

use strex_platform::Result;

use crate::capture::Recording;
use crate::invalid;

thread_local! {
    // The hot paths read only these two, which have no destructor.
    static IN_RAW: Cell<bool> = const { Cell::new(false) };
    static IN_CAPTURE: Cell<bool> = const { Cell::new(false) };
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
    static LABEL: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Sets a flag until it is dropped, by a panic too.
struct Flag(&'static LocalKey<Cell<bool>>);

impl Flag {
    fn raise(key: &'static LocalKey<Cell<bool>>) -> Self {
        key.set(true);
        Self(key)
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        self.0.set(false);
    }
}

pub(crate) fn in_raw<R>(body: impl FnOnce() -> R) -> R {
    let _flag = Flag::raise(&IN_RAW);
    body()
}

/// A raw scope holds its buffers' locks, so anything that takes such a lock could deadlock in it.
#[inline]
pub(crate) fn forbid_raw() -> Result<()> {
    if IN_RAW.get() {
        return Err(invalid(
            "inside `Stream::raw`, strex can allocate but cannot queue work or wait for it",
        ));
    }
    Ok(())
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    IN_CAPTURE.get()
}

/// Runs `body` with this thread capturing, and gives the recording back.
pub(crate) fn in_capture<R>(recording: Recording, body: impl FnOnce() -> R) -> (Recording, R) {
    struct Abandon;
    impl Drop for Abandon {
        fn drop(&mut self) {
            drop(RECORDING.take());
        }
    }
    RECORDING.set(Some(recording));
    let _abandon = Abandon;
    let result = {
        let _flag = Flag::raise(&IN_CAPTURE);
        body()
    };
    (RECORDING.take().expect("captures do not nest"), result)
}

/// Gives this thread's recording, if it has one, to `visit`, which must run no user code.
#[inline]
pub(crate) fn with_recording<R>(visit: impl FnOnce(&mut Recording) -> Option<R>) -> Option<R> {
    if is_capturing() {
        RECORDING.with_borrow_mut(|recording| visit(recording.as_mut()?))
    } else {
        None
    }
}

pub(crate) fn labelled<R>(label: &str, body: impl FnOnce() -> R) -> R {
    struct Restore(Option<String>);
    impl Drop for Restore {
        fn drop(&mut self) {
            LABEL.set(self.0.take());
        }
    }
    let _restore = Restore(LABEL.replace(Some(label.to_owned())));
    body()
}

pub(crate) fn label() -> Option<String> {
    LABEL.try_with(|label| label.borrow().clone()).ok().flatten()
}
