//! Graphs that share the memory of their temporaries.

use std::fmt;

use parking_lot::Mutex;
use strex_desc::ByteSize;
use strex_event::Stamps;
use strex_platform::{Error, Result, process};

use crate::capture::{PoolMemory, Temporaries};
use crate::memory::{Backing, Client, Storage};
use crate::{Device, Graph, Stream};

/// Memory for the temporaries of several graphs, such as one for each batch size.
///
/// A *temporary* is a buffer that a capture both allocates and drops. The pool is only as large as
/// its largest graph needs, so replays of its graphs take turns. They may be queued on any streams
/// and in any order. What a capture returns has memory of its own, so no replay of another graph
/// changes it.
///
/// # Examples
///
/// Capture a model at two batch sizes:
///
/// ```
/// # let device = strex_device::Device::open(strex_host::platform()?, 0)?;
/// let (stream, pool) = (device.stream(), strex_device::GraphPool::new(&device));
/// let capture = |batch: usize| {
///     stream.capture_in(&pool, || {
///         let (mut hidden, mut output) = (stream.alloc(batch << 20)?, stream.alloc(1)?);
///         stream.fill(&mut hidden, batch as u32)?;
///         stream.copy(&mut output, hidden.view(..1)?)?;
///         Ok(output)
///     })
/// };
/// let ((large, four), (small, two)) = (capture(4)?, capture(2)?);
/// assert_eq!(pool.bytes(), 16 << 20);
/// stream.replay(&small)?;
/// stream.replay(&large)?;
/// assert_eq!([stream.download(&two)?, stream.download(&four)?], [[2], [4]]);
/// # Ok::<(), strex_device::Error>(())
/// ```
///
/// Its memory goes back to the device when it and its graphs are all dropped. On a device whose memory is
/// not in pages it cannot grow in place, so capture the largest graph first there.
pub struct GraphPool {
    device: Device,
    memory: Mutex<Option<PoolMemory>>,
}

impl GraphPool {
    /// An empty pool for graphs of that device.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), memory: Mutex::default() }
    }

    /// The bytes that the temporaries of its largest graph need.
    pub fn bytes(&self) -> u64 {
        self.memory().ok().flatten().map_or(0, |PoolMemory { range, .. }| range.end - range.start)
    }

    fn memory(&self) -> Result<Option<PoolMemory>> {
        process::check().map(|()| self.memory.lock().clone())
    }

    /// Makes the pool's memory at least `bytes` long, and returns it.
    fn grow(&self, stream: &Stream, bytes: u64) -> Result<Option<PoolMemory>> {
        let (pool, mut memory) = (self.device.pool(), self.memory.lock());
        if bytes <= memory.as_ref().map_or(0, |PoolMemory { range, .. }| range.end - range.start) {
            return Ok(memory.clone());
        }
        let settings = self.device.settings();
        if pool.has_pages() && settings.allow_growth() && settings.garbage_collection() {
            // The rehearsal's own memory is idle now, and would otherwise stay beside the pool's.
            pool.trim(false)?;
        }
        if let Some(PoolMemory { storage, range }) = &mut *memory
            && let Backing::Pages { range: pages, .. } = &storage.backing
        {
            pool.grow_private(stream, &mut pages.lock(), bytes)?;
            range.end = range.start + bytes;
            return Ok(memory.clone());
        }
        memory.take_if(|old| !old.storage.is_in_graph());
        let (backing, address, inherited) = match pool.reserve_private(stream, bytes, u64::MAX)? {
            Some(range) => {
                let address = range.address();
                (
                    Backing::Pages { range: Box::new(Mutex::new(range)), is_watched: false },
                    address,
                    Stamps::new(),
                )
            }
            None => {
                let (block, address, inherited) = pool.allocate(Client::Stream(stream), bytes)?;
                (
                    Backing::Pool { block, home: stream.timeline.id(), is_watched: false },
                    address,
                    inherited,
                )
            }
        };
        let storage = Storage::new(&self.device, backing, inherited.into());
        *memory = Some(PoolMemory { storage, range: address..address + bytes });
        Ok(memory.clone())
    }
}

impl fmt::Debug for GraphPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphPool of {} on {}", ByteSize(self.bytes()), self.device.name())
    }
}

impl Stream {
    /// As [`capture`](Self::capture), with the graph's temporaries in a [`GraphPool`].
    ///
    /// `body` runs twice. The first run is a rehearsal that shows how long each buffer lives, and
    /// its result is dropped. The second run is captured, with its temporaries packed as tightly as
    /// their lifetimes allow.
    ///
    /// # Errors
    ///
    /// - Those of `capture`.
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the pool is another device's, if
    ///   the two runs do not allocate, queue and drop alike, or if a buffer from the first run is
    ///   kept anywhere but in its result.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the pool cannot grow.
    pub fn capture_in<R>(
        &self,
        pool: &GraphPool,
        body: impl FnMut() -> Result<R>,
    ) -> Result<(Graph, R)> {
        self.try_capture_in(pool, body)
    }

    /// As [`capture_in`](Self::capture_in), for a `body` that returns a framework's own error type.
    pub fn try_capture_in<R, E: From<Error>>(
        &self,
        pool: &GraphPool,
        mut body: impl FnMut() -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        self.check_device("the pool is", &pool.device)?;
        let (rehearsal, result) = self.record(Temporaries::rehearsed(pool.memory()?), &mut body)?;
        let plan = rehearsal.into_plan()?;
        drop(result);
        plan.check_nothing_is_kept()?;
        let memory = pool.grow(self, plan.bytes)?;
        let (capture, result) = self.record(Temporaries::planned(plan, memory), body)?;
        Ok((self.finish(capture)?, result))
    }
}
