//! The memory that an integrated GPU shares with the system.
//!
//! Such a GPU's driver reports the system's free memory, which leaves out the file cache. After a
//! large model has been read from disk, that cache can be nearly everything. The system gives it up on
//! demand, so it counts as available.

use std::fs;
use std::path::PathBuf;

use strex_platform::MemoryInfo;

/// Where to learn what the system can reclaim for an integrated GPU.
#[derive(Clone, Debug)]
pub(crate) struct UnifiedMemory {
    pub(super) meminfo: PathBuf,
}

impl UnifiedMemory {
    /// The driver's figures, with what the system can reclaim counted as free.
    pub(crate) fn correct(&self, memory: MemoryInfo) -> MemoryInfo {
        let text = fs::read_to_string(&self.meminfo).unwrap_or_default();
        let bytes = |name: &str| {
            let kibibytes = text.lines().find_map(|line| line.strip_prefix(name))?;
            kibibytes.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
        };
        match (bytes("MemTotal:"), bytes("MemAvailable:")) {
            // Firmware can also set a part aside for the GPU, and the system's cache is not in that.
            (Some(system), Some(available)) if (system / 2..=system).contains(&memory.total) => {
                MemoryInfo { free: memory.free.max(available.min(memory.total)), ..memory }
            }
            _ => memory,
        }
    }
}
