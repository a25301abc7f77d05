//! The usual allocation and the usual drop, which reuse the storages of dropped buffers.
//!
//! A new [`Storage`] costs a `malloc`, a `free` and five atomic operations, which is more than its block
//! does. So a dropped buffer leaves its storage in the pool as a *spare*, under the lock that it takes
//! anyway to free its block, and the next allocation takes it from there.
//!
//! Invariants:
//! - A spare has no backing and no stamps, and nothing else refers to it.
//! - A reusable storage does not count among its device's handles. The pool holds one handle for all
//!   those that have a block. A spare can outlive its device, so it never touches that, even in its drop.
//! - No `Weak` is ever made of a reusable storage. So when its strong count is one, its holder is alone.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::Arc;

use strex_bfc::Request;
use strex_platform::process;

use super::{Access, Backing, Client, Storage};
use crate::{Device, Stream, scope};

/// A pool's reusable storages.
#[derive(Default)]
pub(super) struct Reusable {
    spares: Vec<Arc<Storage>>,
    /// How many have a block.
    in_use: u64,
    /// Their one handle, while any has a block.
    device: Option<Device>,
}

impl Reusable {
    /// Counts one more in use, and gives a spare for it if there is one.
    #[inline(always)]
    fn begin_use(&mut self, device: &Device) -> Option<Arc<Storage>> {
        self.device.get_or_insert_with(|| device.clone());
        self.in_use += 1;
        self.spares.pop()
    }

    /// Counts one less in use. After the last it gives their handle, to be dropped under no lock.
    #[inline(always)]
    fn end_use(&mut self) -> Option<Device> {
        self.in_use -= 1;
        self.device.take_if(|_| self.in_use == 0)
    }

    /// How many fewer handles they hold than blocks.
    pub(super) fn handles_saved(&self) -> u64 {
        self.in_use.saturating_sub(1)
    }

    /// Takes the spares out, so that the caller can drop them under no lock.
    pub(super) fn take_spares(&mut self) -> Vec<Arc<Storage>> {
        mem::take(&mut self.spares)
    }
}

/// A storage's device.
pub(crate) struct DeviceRef {
    device: ManuallyDrop<Device>,
    /// If so, this is an uncounted copy of a handle.
    is_reusable: bool,
}

/// A buffer's hold on its storage. Dropping it makes the storage a spare, if it can be one.
pub(crate) struct OwnedStorage(ManuallyDrop<Arc<Storage>>);

impl Stream {
    /// A storage and its address, if a block needs no wait and no call to the driver.
    pub(crate) fn take_ready_storage(&self, bytes: usize) -> Option<(Arc<Storage>, u64)> {
        let (device, client) = (&self.device, Client::Stream(self));
        let request = Request::new(bytes as u64).ok().filter(|_| !device.watches_next())?;
        let pool = device.pool();
        let mut books = pool.books.lock();
        let found = books.take_ready(client, request)?;
        let (block, address, inherited) = pool.grant(&books, client, request, found);
        let spare = books.reusable.begin_use(device);
        drop(books);

        let storage = spare.unwrap_or_else(|| new_spare(device));
        // SAFETY: nothing else refers to a spare.
        let own = unsafe { &mut *Arc::as_ptr(&storage).cast_mut() };
        let backing = Backing::Pool { block, home: self.timeline.id(), is_watched: false };
        // The old backing owns nothing, so it needs no drop.
        mem::forget(mem::replace(&mut own.backing, backing));
        own.access.get_mut().inherit(inherited);
        if pool.is_observed() {
            own.label = device.profiler().and_then(|_| scope::label());
            pool.report_change();
        }
        Some((storage, address))
    }
}

#[cold]
fn new_spare(device: &Device) -> Arc<Storage> {
    // SAFETY: the copy is never dropped, and is used only while the storage has a block. The pool then
    // holds a handle to this same device, because only that device's streams take its spares.
    let device = ManuallyDrop::new(unsafe { ptr::read(device) });
    Storage::build(DeviceRef { device, is_reusable: true }, Backing::None, Access::default(), None)
}

/// Frees a reusable storage's block, and keeps the storage as a spare. Any other is just dropped, and so
/// is one that a graph still holds.
fn free_and_keep(storage: Arc<Storage>) {
    let Backing::Pool { block, home, .. } = storage.backing else { return };
    if !storage.device.is_reusable || storage.is_in_graph() || process::check().is_err() {
        return;
    }
    debug_assert_eq!(Arc::weak_count(&storage), 0);
    // SAFETY: the strong count is one, and there is no `Weak`.
    let own = unsafe { &mut *Arc::as_ptr(&storage).cast_mut() };
    let stamps = own.access.get_mut().take();
    mem::forget(mem::replace(&mut own.backing, Backing::None));

    // Once the lock is released, another thread may close the device. So whatever is done after that needs
    // a handle of its own. Dropping that handle also looks for dropped kernels that own their device.
    let has_more_to_do = own.device.pool().is_observed() || own.device.timelines().is_watched();
    let device = has_more_to_do.then(|| own.device.clone());
    // SAFETY: the pool keeps the device open until `end_use` has been called and the lock released. That
    // release is a single store, and is the last use of this reference.
    let pool = unsafe { &*ptr::from_ref(own.device.pool()) };
    let mut books = pool.take_back(block, Some(home), stamps);
    books.reusable.spares.push(storage);
    let last_handle = books.reusable.end_use();
    drop(books);
    drop(last_handle);
    if let Some(device) = device {
        device.pool().report_change();
    }
}

impl Storage {
    /// Frees the block of a reusable storage that was not kept as a spare. Says whether it is reusable.
    pub(super) fn free_if_reusable(&mut self) -> bool {
        if let (true, &Backing::Pool { block, home, .. }) = (self.device.is_reusable, &self.backing)
        {
            let (device, stamps) = (self.device.clone(), self.access.get_mut().take());
            let last_handle = device.pool().take_back(block, Some(home), stamps).reusable.end_use();
            drop(last_handle);
            device.pool().report_change();
        }
        self.device.is_reusable
    }
}

impl From<Device> for DeviceRef {
    fn from(device: Device) -> Self {
        Self { device: ManuallyDrop::new(device), is_reusable: false }
    }
}

impl Deref for DeviceRef {
    type Target = Device;

    #[inline]
    fn deref(&self) -> &Device {
        &self.device
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        if !self.is_reusable {
            // SAFETY: the handle is counted, and the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.device) }
        }
    }
}

impl fmt::Debug for DeviceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.device.fmt(f)
    }
}

impl Drop for OwnedStorage {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        free_and_keep(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

impl From<Arc<Storage>> for OwnedStorage {
    #[inline]
    fn from(storage: Arc<Storage>) -> Self {
        Self(ManuallyDrop::new(storage))
    }
}

impl Deref for OwnedStorage {
    type Target = Arc<Storage>;

    #[inline]
    fn deref(&self) -> &Arc<Storage> {
        &self.0
    }
}

impl DerefMut for OwnedStorage {
    fn deref_mut(&mut self) -> &mut Arc<Storage> {
        &mut self.0
    }
}
