//! A physical card, which any number of devices in the process may share.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{DevicePool, PerPlatform};
use crate::Device;
use crate::api::device::WeakDevice;
use crate::setup::Config;

#[derive(Default)]
pub(crate) struct SharedCard {
    /// The bytes that all of its devices hold from the driver.
    held: AtomicU64,
    pools: Mutex<Vec<Weak<DevicePool>>>,
    /// The devices whose kernels could own memory.
    kernel_owners: Mutex<Vec<WeakDevice>>,
}

impl SharedCard {
    pub(crate) fn of(config: &Config) -> Arc<Self> {
        static CARDS: PerPlatform<usize, SharedCard> = PerPlatform::new();
        CARDS.get(&config.platform, config.ordinal, Self::default)
    }

    /// Counts `bytes` as held, if that stays within `cap`.
    pub(super) fn charge(&self, bytes: u64, cap: u64) -> bool {
        let within_cap = |held: u64| held.checked_add(bytes).filter(|&held| held <= cap);
        self.held.fetch_update(Relaxed, Relaxed, within_cap).is_ok()
    }

    pub(super) fn refund(&self, bytes: u64) {
        self.held.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn add_pool(&self, pool: &Arc<DevicePool>) {
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    pub(crate) fn add_kernel_owner(&self, device: WeakDevice) {
        let mut owners = self.kernel_owners.lock();
        owners.retain(WeakDevice::is_open);
        owners.push(device);
    }

    /// Frees the memory that its devices' dropped kernels own, and says whether there may have been any.
    pub(super) fn release_retired(&self) -> bool {
        let owners = self.kernel_owners.lock().clone();
        let devices = owners.iter().filter_map(WeakDevice::upgrade);
        devices.filter(Device::release_retired).count() > 0
    }

    /// The other devices' pools, oldest first, or `None` if no other device has shared the card.
    pub(super) fn pools_beside(&self, own: &DevicePool) -> Option<Vec<Arc<DevicePool>>> {
        let pools = self.pools.lock();
        let others = pools.iter().filter(|pool| !std::ptr::eq(pool.as_ptr(), own));
        (pools.len() > 1).then(|| others.filter_map(Weak::upgrade).collect())
    }
}
