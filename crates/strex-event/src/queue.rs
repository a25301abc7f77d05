//! The ordered queue between those who register callbacks and the one thread that runs them.
//!
//! The thread parks with no timer, so a lost wake-up would be a hang: `parked` is set under the lock
//! that `push` and `close` take, and loom checks the handshake.

use std::collections::VecDeque;
use std::sync::PoisonError;

use super::sync::{Condvar, Mutex, MutexGuard};

/// Items in the order of their keys, and of their arrival among equal keys.
pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    wake: Condvar,
}

struct State<T> {
    items: VecDeque<(u64, T)>,
    parked: bool,
    closed: bool,
}

impl<T> Queue<T> {
    pub(crate) fn new() -> Self {
        let state = State { items: VecDeque::new(), parked: false, closed: false };
        Self { state: Mutex::new(state), wake: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unlock_and_wake(&self, mut state: MutexGuard<'_, State<T>>) {
        let parked = std::mem::take(&mut state.parked);
        drop(state);
        if parked {
            self.wake.notify_one();
        }
    }

    pub(crate) fn push(&self, key: u64, item: T) {
        let mut state = self.lock();
        let index = state.items.partition_point(|(held, _)| *held <= key);
        state.items.insert(index, (key, item));
        self.unlock_and_wake(state);
    }

    /// Lets `wait` give up once the queue is empty.
    pub(crate) fn close(&self) {
        let mut state = self.lock();
        state.closed = true;
        self.unlock_and_wake(state);
    }

    /// Parks until there is an item, and looks at the first. Gives `None` once closed and empty.
    pub(crate) fn wait<R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        let mut state = self.lock();
        while state.items.is_empty() && !state.closed {
            state.parked = true;
            state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state.items.front().map(|(_, item)| look(item))
    }

    /// Takes the first item, if `ready` accepts it.
    pub(crate) fn pop_if(&self, ready: impl FnOnce(&T) -> bool) -> Option<T> {
        let mut state = self.lock();
        let ready = state.items.front().is_some_and(|(_, item)| ready(item));
        ready.then(|| state.items.pop_front())?.map(|(_, item)| item)
    }
}
