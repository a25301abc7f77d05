//! The pools of device memory and of pinned memory, and the storage behind a buffer.
//!
//! No pool gives memory back to the driver before the work that used it is complete.

mod access;
mod card;
mod device_source;
mod journal;
mod ladder;
mod pinned;
mod pinned_source;
mod pool;
mod private;
mod ranges;
mod reuse;
mod source;
mod storage;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use strex_platform::Platform;

pub(crate) use access::Access;
pub(crate) use card::SharedCard;
pub(crate) use ladder::Client;
pub(crate) use pinned::{PIECE, PinnedPool, Staging};
pub(crate) use pool::DevicePool;
pub(crate) use ranges::{Operations, Ranges};
pub(crate) use reuse::OwnedStorage;
pub(crate) use storage::{Backing, Growable, Lent, Storage, Use, UseList};

/// Values that the whole process shares, one for each platform and key, while anyone holds them.
struct PerPlatform<K, V>(Mutex<Vec<Entry<K, V>>>);

struct Entry<K, V> {
    /// Keeps the address from going to another platform.
    platform: Weak<dyn Platform>,
    key: K,
    value: Weak<V>,
}

impl<K: PartialEq, V> PerPlatform<K, V> {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn get(&self, platform: &Arc<dyn Platform>, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let platform = Arc::downgrade(platform);
        let mut entries = self.0.lock();
        entries.retain(|entry| entry.value.strong_count() > 0);
        let mut same =
            entries.iter().filter(|entry| entry.platform.ptr_eq(&platform) && entry.key == key);
        same.find_map(|entry| entry.value.upgrade()).unwrap_or_else(|| {
            let value = Arc::new(make());
            entries.push(Entry { platform, key, value: Arc::downgrade(&value) });
            value
        })
    }
}
