//! What the calling thread is in the middle of: a raw scope, or labelled work.
//!
//! No thread-local here has a destructor, so each works while a thread's other locals are destroyed.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread::LocalKey;

use strex_platform::Result;

use crate::invalid;

thread_local! {
    static IN_RAW: Cell<bool> = const { Cell::new(false) };
    static LABEL: Scoped<Arc<str>> = const { empty() };
}

/// A thread-local value that is empty outside its scope.
pub(crate) type Scoped<T> = ManuallyDrop<RefCell<Option<T>>>;

pub(crate) const fn empty<T>() -> Scoped<T> {
    ManuallyDrop::new(RefCell::new(None))
}

/// Sets a value until it is dropped, by a panic too, and then puts the one before back.
pub(crate) struct Set<T: 'static>(&'static LocalKey<Scoped<T>>, Option<T>);

impl<T> Set<T> {
    pub(crate) fn new(key: &'static LocalKey<Scoped<T>>, value: T) -> Self {
        Self(key, key.with(|held| held.replace(Some(value))))
    }
}

impl<T> Drop for Set<T> {
    fn drop(&mut self) {
        self.0.with(|held| held.replace(self.1.take()));
    }
}

/// Sets a flag until it is dropped, by a panic too.
pub(crate) struct Flag(&'static LocalKey<Cell<bool>>);

impl Flag {
    pub(crate) fn raise(key: &'static LocalKey<Cell<bool>>) -> Self {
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
            "inside `Stream::raw`, `read_with` or `write_with`, strex can allocate but cannot queue work \
             or wait for it",
        ));
    }
    Ok(())
}

pub(crate) fn set_label(label: &str) -> Set<Arc<str>> {
    Set::new(&LABEL, label.into())
}

pub(crate) fn label() -> Option<Arc<str>> {
    LABEL.with(|label| label.borrow().clone())
}

#[inline]
pub(crate) fn has_label() -> bool {
    LABEL.with(|label| label.borrow().is_some())
}
