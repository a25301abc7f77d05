//! What the calling thread is in the middle of: a raw scope, a capture, or labelled work.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::thread::LocalKey;

use strex_platform::Result;

use crate::capture::Recording;
use crate::invalid;

thread_local! {
    // None has a destructor, so they work while a thread's other locals are destroyed. The last two
    // are empty outside their scopes, and the hot paths read only the first two.
    static IN_RAW: Cell<bool> = const { Cell::new(false) };
    static IN_CAPTURE: Cell<bool> = const { Cell::new(false) };
    static RECORDING: Scoped<Recording> = const { ManuallyDrop::new(RefCell::new(None)) };
    static LABEL: Scoped<String> = const { ManuallyDrop::new(RefCell::new(None)) };
}

type Scoped<T> = ManuallyDrop<RefCell<Option<T>>>;

/// Sets a value until it is dropped, by a panic too, and then puts the one before back.
struct Set<T: 'static>(&'static LocalKey<Scoped<T>>, Option<T>);

impl<T> Set<T> {
    fn new(key: &'static LocalKey<Scoped<T>>, value: T) -> Self {
        Self(key, key.with(|held| held.replace(Some(value))))
    }
}

impl<T> Drop for Set<T> {
    fn drop(&mut self) {
        self.0.with(|held| held.replace(self.1.take()));
    }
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
    let _recording = Set::new(&RECORDING, recording);
    let result = {
        let _flag = Flag::raise(&IN_CAPTURE);
        body()
    };
    (RECORDING.with(|held| held.take()).expect("captures do not nest"), result)
}

/// Gives this thread's recording, if it has one, to `visit`, which must run no user code.
#[inline]
pub(crate) fn with_recording<R>(visit: impl FnOnce(&mut Recording) -> Option<R>) -> Option<R> {
    if is_capturing() { RECORDING.with(|held| visit(held.borrow_mut().as_mut()?)) } else { None }
}

pub(crate) fn labelled<R>(label: &str, body: impl FnOnce() -> R) -> R {
    let _label = Set::new(&LABEL, label.to_owned());
    body()
}

pub(crate) fn label() -> Option<String> {
    LABEL.with(|label| label.borrow().clone())
}
