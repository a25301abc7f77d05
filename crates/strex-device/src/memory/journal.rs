//! Recording a pool's requests to a file, without making one thread wait for another's write.
//!
//! Events join a queue under the heap's lock, which gives them the allocator's order. Afterwards,
//! whichever thread gets the file writes all that are queued.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use crossbeam_queue::SegQueue;
use parking_lot::Mutex;
use strex_bfc::MemoryKind;
use strex_platform::Result;
use strex_recorder::Recorder;

use crate::invalid;
use crate::setup::Config;

pub(super) enum Event {
    /// A request, and the id of its block unless it ran out of memory.
    Request {
        block: Option<u64>,
        bytes: u64,
        stream: u32,
        label: Option<Arc<str>>,
    },
    Free(u64),
    Trim,
}

pub(super) struct Journal {
    queue: SegQueue<Event>,
    recorder: Mutex<Recorder>,
}

impl Journal {
    /// Creates the file, if the settings name one.
    pub(super) fn create(config: &Config, memory: MemoryKind) -> Result<Option<Self>> {
        let Some(path) = &config.record else { return Ok(None) };
        let (settings, switch) = (&config.settings, |on| if on { "on" } else { "off" });
        let page_size = config.executor.virtual_memory().map_or(2 << 20, |pages| pages.page_size());
        let recorder = Recorder::create(
            path,
            &[
                ("device", &config.info.description),
                ("policy", &settings.allocator_policy()),
                ("memory", &memory),
                ("limit", &config.limit),
                ("page-size", &page_size),
                ("growth", &switch(settings.allow_growth())),
                ("gc", &switch(settings.garbage_collection())),
            ],
        )
        .map_err(|error| {
            invalid(format_args!("cannot record allocations to {}: {error}", path.display()))
        })?;
        Ok(Some(Self { queue: SegQueue::new(), recorder: Mutex::new(recorder) }))
    }

    pub(super) fn push(&self, event: Event) {
        self.queue.push(event);
    }

    /// Writes the queued events, or leaves them to the thread that is writing.
    pub(super) fn write(&self) {
        // With the fence, a thread that queued an event and found the file locked is seen by the
        // holder, which looks again after it unlocks.
        let is_due = || {
            fence(SeqCst);
            !self.queue.is_empty()
        };
        while is_due()
            && let Some(mut recorder) = self.recorder.try_lock()
        {
            self.drain(&mut recorder);
        }
    }

    /// Returns only when the queued events are in the file. A program may well end after an error.
    pub(super) fn write_now(&self) {
        self.drain(&mut self.recorder.lock());
        self.write();
    }

    fn drain(&self, recorder: &mut Recorder) {
        while let Some(event) = self.queue.pop() {
            match event {
                Event::Request { block: Some(id), bytes, stream, label } => {
                    recorder.alloc(id, bytes, stream, label.as_deref())
                }
                Event::Request { block: None, bytes, stream, label } => {
                    recorder.out_of_memory(bytes, stream, label.as_deref())
                }
                Event::Free(id) => recorder.free(id),
                Event::Trim => recorder.trim(),
            }
        }
    }
}
