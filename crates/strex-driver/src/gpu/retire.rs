//! Keeping a destroyed stream alive for as long as an event refers to it.
//!
//! A HIP event points to the stream of its last record, and a query follows that pointer unchecked. So
//! a stream is only retired at first, and destroyed once each such event is gone or recorded again.

use std::collections::HashMap;

use strex_platform::{EventHandle, StreamHandle};

#[derive(Default)]
pub(super) struct References {
    last_stream: HashMap<EventHandle, StreamHandle>,
    /// How many events refer to each stream that has any.
    counts: HashMap<StreamHandle, usize>,
    retired: Vec<StreamHandle>,
}

impl References {
    pub(super) fn record(&mut self, event: EventHandle, stream: StreamHandle) {
        self.forget(event);
        self.last_stream.insert(event, stream);
        *self.counts.entry(stream).or_default() += 1;
    }

    pub(super) fn forget(&mut self, event: EventHandle) {
        let Some(stream) = self.last_stream.remove(&event) else { return };
        if let Some(count @ 2..) = self.counts.remove(&stream) {
            self.counts.insert(stream, count - 1);
        }
    }

    /// Keeps the stream for later if an event refers to it, and says whether it did.
    pub(super) fn retire(&mut self, stream: StreamHandle) -> bool {
        let referred_to = self.counts.contains_key(&stream);
        self.retired.extend(referred_to.then_some(stream));
        referred_to
    }

    /// Gives up the retired streams that can now be destroyed.
    pub(super) fn take_unused(&mut self) -> Vec<StreamHandle> {
        self.retired.extract_if(.., |stream| !self.counts.contains_key(stream)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_outlives_every_event_that_was_last_recorded_on_it() {
        let ([old, new, idle], [a, b]) = ([1, 2, 3].map(StreamHandle), [1, 2].map(EventHandle));
        let mut references = References::default();
        [a, a, b].into_iter().for_each(|event| references.record(event, old));
        assert!(references.retire(old) && !references.retire(idle));
        references.record(a, new);
        assert_eq!(references.take_unused(), []);
        references.forget(b);
        assert_eq!(references.take_unused(), [old]);
        assert_eq!(references.take_unused(), []);
    }
}
