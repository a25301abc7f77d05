//! The memory that a capture allocated, which later allocations of that capture can use again.
//!
//! The graph keeps each such storage, so dropping its buffer frees nothing. The buffer holds a
//! [`Loan`] instead, whose drop lists the storage as spare.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::memory::Storage;

/// The spare storages by their size and serial, each with its address.
type Spare = Mutex<BTreeMap<(usize, u64), (Weak<Storage>, u64)>>;

#[derive(Default)]
pub(super) struct Temporaries(Arc<Spare>);

/// A buffer's claim on memory of the capture that allocated it.
pub(crate) struct Loan(Box<Terms>);

struct Terms {
    spare: Weak<Spare>,
    key: (usize, u64),
    storage: Weak<Storage>,
    address: u64,
}

impl Temporaries {
    pub(super) fn add(&self, storage: &Arc<Storage>, address: u64, bytes: usize) -> Loan {
        let (spare, key) = (Arc::downgrade(&self.0), (bytes, storage.serial));
        Loan(Box::new(Terms { spare, key, storage: Arc::downgrade(storage), address }))
    }

    /// The smallest spare storage that holds `bytes` and is at most twice as large.
    pub(super) fn take(&self, bytes: usize) -> Option<(Arc<Storage>, u64, Loan)> {
        let mut spare = self.0.lock();
        loop {
            let key = *spare.range((bytes, 0)..=(bytes.saturating_mul(2), u64::MAX)).next()?.0;
            let (storage, address) = spare.remove(&key)?;
            // Another thread's graph may have used the buffer, and then holds the storage too.
            if storage.strong_count() == 1 {
                let storage = storage.upgrade()?;
                let loan = self.add(&storage, address, key.0);
                return Some((storage, address, loan));
            }
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Terms { spare, key, storage, address } = &*self.0;
        // In a forked child, a thread that no longer exists may hold the lock.
        if let Some(spare) = spare.upgrade().filter(|_| strex_platform::process::check().is_ok()) {
            spare.lock().insert(*key, (storage.clone(), *address));
        }
    }
}
