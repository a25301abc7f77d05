//! Reaching the strex buffer behind one of CubeCL's handles.

use std::ops::Range;
use std::sync::Arc;

use cubecl_server::server::IoError;
use cubecl_server::storage::{ComputeStorage, StorageHandle, StorageId};
use strex::{Buffer, Stream, View, ViewMut};

/// A handle's bytes, from `Client::get_resource`, for work that is queued with strex itself.
///
/// strex orders such work against CubeCL's work on the same buffer, whichever stream it is on.
#[derive(Clone, Debug)]
pub struct Resource {
    pub(crate) buffer: Arc<Buffer<u8>>,
    pub(crate) range: Range<usize>,
    pub(crate) stream: Stream,
}

impl Resource {
    /// The bytes, to read.
    pub fn view(&self) -> strex::Result<View<'_, u8>> {
        self.buffer.view(self.range.clone())
    }

    /// The bytes, to write.
    pub fn view_mut(&self) -> strex::Result<ViewMut<'_, u8>> {
        self.buffer.shared_mut().view_mut(self.range.clone())
    }

    /// The stream that runs the CubeCL work of the thread that asked for this resource.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

/// The storage type that CubeCL requires, which here only names [`Resource`]. No value of it
/// exists, because strex's allocator provides the memory.
#[derive(Debug)]
pub enum Storage {}

impl ComputeStorage for Storage {
    type Resource = Resource;

    fn alignment(&self) -> usize {
        match *self {}
    }

    fn get(&mut self, _: &StorageHandle) -> Result<Resource, IoError> {
        match *self {}
    }

    fn alloc(&mut self, _: u64) -> Result<StorageHandle, IoError> {
        match *self {}
    }

    fn dealloc(&mut self, _: StorageId) {
        match *self {}
    }

    fn flush(&mut self) {
        match *self {}
    }

    fn bytes_allocated(&self) -> u64 {
        match *self {}
    }
}
