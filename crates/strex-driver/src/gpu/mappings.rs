//! The mappings that strex has made on all of a driver's devices.
//!
//! Copies read this table, so its lock is never held across a driver call.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::{DeviceId, api};

#[derive(Clone, Copy, Debug)]
pub(super) struct Mapping {
    pub(super) device: DeviceId,
    pub(super) bytes: usize,
    pub(super) memory: api::Pages,
}

/// The mappings by address. Addresses are unique across devices.
#[derive(Debug, Default)]
pub(super) struct Mappings(RwLock<BTreeMap<u64, Mapping>>);

impl Mappings {
    pub(super) fn insert(&self, address: u64, mapping: Mapping) {
        self.0.write().insert(address, mapping);
    }

    pub(super) fn remove(&self, address: u64) -> Option<Mapping> {
        self.0.write().remove(&address)
    }

    /// The address and size of each of a device's mappings.
    pub(super) fn of(&self, device: DeviceId) -> Vec<(u64, usize)> {
        let table = self.0.read();
        let own = table.iter().filter(|(_, mapping)| mapping.device == device);
        own.map(|(&address, mapping)| (address, mapping.bytes)).collect()
    }

    /// The bytes from `address` to the end of its mapping, or `u64::MAX` if it is in none.
    pub(super) fn bytes_left(&self, address: u64) -> u64 {
        let table = self.0.read();
        let end = table.range(..=address).next_back().map(|(start, m)| start + m.bytes as u64);
        end.filter(|&end| end > address).map_or(u64::MAX, |end| end - address)
    }
}
