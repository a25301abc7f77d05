//! An open device.

use std::fmt;
use std::sync::Arc;

use crate::setup::Config;
use crate::{DeviceInfo, Result, Settings};

/// An open device. Clones are handles to the same one.
#[derive(Clone)]
pub struct Device(Arc<Config>);

impl Device {
    pub(crate) fn new(config: Config) -> Result<Self> {
        Ok(Self(Arc::new(config)))
    }

    /// `/device:GPU:N`, under any prefix.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The platform's name.
    pub fn platform_name(&self) -> &str {
        self.0.platform.name()
    }

    /// The card's description and fixed properties.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The card's NUMA node, if the system names one.
    pub fn numa_node(&self) -> Option<u32> {
        self.0.numa_node
    }

    /// The most bytes that the allocator holds.
    pub fn memory_limit(&self) -> u64 {
        self.0.limit
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
