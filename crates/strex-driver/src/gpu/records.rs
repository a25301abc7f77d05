//! Which stream each event was last recorded on, for a driver whose events need their streams.
//!
//! A HIP event points to the stream of its last record, and a query follows that pointer unchecked.
//! So no event may be used once its stream is gone:
//!
//! - A stream that strex made is not destroyed at once, but *retired*. It is destroyed when each of
//!   its events has been destroyed or recorded again.
//! - A foreign stream's owner may destroy it as soon as strex lets go of it. From then on its
//!   events are never queried or waited for, and its [`Fate`] says what to use in their place.
//!
//! An event may also have a *twin*: a second event, recorded right after it, for threads to sleep
//! on. See [`Sleep::LocksEvent`](super::Sleep::LocksEvent).
//!
//! This file only keeps the table, and calls no driver. One table serves all of a driver's devices,
//! because a stream may wait for another device's event.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use strex_platform::{EventHandle, StreamHandle};

use super::Context;
use crate::Failure;

/// What to query or wait for in place of a foreign stream's events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// The stream still exists, so use the events themselves.
    Alive,
    /// Nothing: all of its work was complete when strex let go of it.
    Finished,
    /// This event, which is on a stream of strex's and completes after all the foreign stream's
    /// work.
    Relayed(EventHandle),
    /// The driver failed when strex let go of the stream, so every use gives this failure.
    Unknown(Failure),
}

/// A stream that events refer to. Each such event holds one count of the `Arc` around it.
#[derive(Debug)]
pub(super) struct Origin {
    /// `None` for a stream that strex made. A reader holds the lock across its driver call, so the
    /// owner cannot destroy the stream under that call.
    pub(super) fate: Option<RwLock<Fate>>,
}

#[derive(Debug)]
struct Record {
    origin: Arc<Origin>,
    /// The event that a thread sleeps on in this one's place.
    twin: Option<EventHandle>,
}

/// What to destroy once no event refers to `origin`.
#[derive(Debug)]
pub(super) struct Retired {
    pub(super) origin: Arc<Origin>,
    pub(super) context: Context,
    pub(super) stream: StreamHandle,
    pub(super) event: Option<EventHandle>,
}

#[derive(Debug, Default)]
pub(super) struct Records(Mutex<Table>);

#[derive(Debug, Default)]
struct Table {
    streams: HashMap<StreamHandle, Arc<Origin>>,
    events: HashMap<EventHandle, Record>,
    retired: Vec<Retired>,
}

impl Records {
    /// Notes a stream that strex has made. Every other stream is foreign.
    pub(super) fn add_stream(&self, stream: StreamHandle) {
        self.0.lock().streams.insert(stream, Arc::new(Origin { fate: None }));
    }

    pub(super) fn is_own(&self, stream: StreamHandle) -> bool {
        self.0.lock().streams.get(&stream).is_some_and(|origin| origin.fate.is_none())
    }

    /// Forgets a stream, and gives its entry if an event still refers to it.
    pub(super) fn remove_stream(&self, stream: StreamHandle) -> Option<Arc<Origin>> {
        self.0.lock().streams.remove(&stream).filter(|origin| Arc::strong_count(origin) > 1)
    }

    /// Notes an event's new record, which the driver has made already.
    pub(super) fn add(&self, event: EventHandle, stream: StreamHandle, twin: Option<EventHandle>) {
        let table = &mut *self.0.lock();
        let foreign = || Arc::new(Origin { fate: Some(RwLock::new(Fate::Alive)) });
        let origin = table.streams.entry(stream).or_insert_with(foreign).clone();
        table.events.insert(event, Record { origin, twin });
    }

    /// Forgets an event's record. If it has a twin, this gives the twin and its stream's entry.
    /// Keep the entry until the twin is destroyed, so that the stream outlives it.
    pub(super) fn remove(&self, event: EventHandle) -> Option<(EventHandle, Arc<Origin>)> {
        let Record { origin, twin } = self.0.lock().events.remove(&event)?;
        Some((twin?, origin))
    }

    pub(super) fn twin(&self, event: EventHandle) -> Option<EventHandle> {
        self.0.lock().events.get(&event)?.twin
    }

    /// The stream of the event's last record, if that is a foreign one.
    pub(super) fn foreign_origin(&self, event: EventHandle) -> Option<Arc<Origin>> {
        let table = self.0.lock();
        let origin = &table.events.get(&event)?.origin;
        origin.fate.is_some().then(|| origin.clone())
    }

    pub(super) fn retire(&self, retired: Retired) {
        self.0.lock().retired.push(retired);
    }

    /// Takes out the retired streams of that context that no event refers to, for the caller to
    /// destroy.
    pub(super) fn take_unused(&self, context: Context) -> Vec<Retired> {
        let unused = |retired: &mut Retired| {
            retired.context == context && Arc::strong_count(&retired.origin) == 1
        };
        self.0.lock().retired.extract_if(.., unused).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_outlives_every_event_that_was_last_recorded_on_it() {
        let ([old, new, idle], [a, b]) = ([1, 2, 3].map(StreamHandle), [1, 2].map(EventHandle));
        let records = Records::default();
        [old, new, idle].into_iter().for_each(|stream| records.add_stream(stream));
        [a, a, b].into_iter().for_each(|event| records.add(event, old, None));
        assert!(records.remove_stream(idle).is_none());
        let origin = records.remove_stream(old).unwrap();
        records.retire(Retired { origin, context: 1, stream: old, event: None });
        let unused =
            |context| Vec::from_iter(records.take_unused(context).iter().map(|r| r.stream));

        records.add(a, new, None);
        assert_eq!(unused(1), []);
        records.remove(b);
        assert_eq!((unused(2), unused(1), unused(1)), (vec![], vec![old], vec![]));
    }

    #[test]
    fn a_record_after_strex_let_go_of_a_foreign_stream_does_not_share_its_fate() {
        let (stream, [early, late]) = (StreamHandle(9), [1, 2].map(EventHandle));
        let records = Records::default();
        records.add(early, stream, None);
        *records.remove_stream(stream).unwrap().fate.as_ref().unwrap().write() = Fate::Finished;
        records.add(late, stream, None);
        let fate = |event| *records.foreign_origin(event).unwrap().fate.as_ref().unwrap().read();
        assert_eq!((fate(early), fate(late)), (Fate::Finished, Fate::Alive));
    }
}
