//! Device memory, pinned memory, and the default pool behind stream-ordered allocation.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use strex_platform::MemoryInfo;

use super::{ContextId, Driver, holding};
use crate::status::{INVALID_VALUE, Result, unknown};

const PINNED_PORTABLE: u32 = 1;

const POOL_RELEASE_THRESHOLD: u32 = 4;
const POOL_RESERVED_HIGH: u32 = 6;
const POOL_USED_HIGH: u32 = 8;

#[derive(Default)]
pub(super) struct Tables {
    allocations: BTreeMap<u64, Allocation>,
    pinned: BTreeMap<u64, Pinned>,
    pools: BTreeMap<usize, Pool>,
}

#[derive(Clone, Copy)]
struct Allocation {
    context: ContextId,
    bytes: u64,
    is_pooled: bool,
}

#[derive(Clone, Copy)]
struct Pinned {
    context: ContextId,
    bytes: u64,
    /// Whether other contexts see it as pinned too.
    is_portable: bool,
}

/// A device's default pool. It caches nothing, so it has reserved just what is in use.
#[derive(Default)]
struct Pool {
    release_threshold: u64,
    used: u64,
    peak: u64,
}

impl Driver {
    pub(crate) fn memory_info(&mut self) -> Result<MemoryInfo> {
        let context = self.current()?;
        let info = context.executor.memory_info()?;
        Ok(MemoryInfo {
            free: info.free.saturating_sub(self.unmapped_bytes(context.device)),
            ..info
        })
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.check_allowed_in_capture()?;
        self.add_allocation(bytes as u64, false)
    }

    pub(crate) fn allocate_pooled(&mut self, bytes: usize, stream: usize) -> Result<u64> {
        let (context, stream) = self.stream(stream)?;
        rule!(!self.is_capturing(stream), "the stand-in cannot capture an allocation");
        if bytes == 0 {
            return Ok(0);
        }
        let address = self.add_allocation(bytes as u64, true)?;
        let pool = self.memory.pools.entry(context.device).or_default();
        pool.used += bytes as u64;
        pool.peak = pool.peak.max(pool.used);
        Ok(address)
    }

    fn add_allocation(&mut self, bytes: u64, is_pooled: bool) -> Result<u64> {
        let context = self.current()?;
        if bytes == 0 {
            return Err(INVALID_VALUE);
        }
        let address = context.executor.allocate(bytes)?;
        self.memory
            .allocations
            .insert(address, Allocation { context: context.id, bytes, is_pooled });
        Ok(address)
    }

    /// Waits for nothing, so the simulator reports memory that queued work still uses.
    pub(crate) fn free(&mut self, address: u64) -> Result {
        self.check_allowed_in_capture()?;
        if address == 0 {
            return Ok(());
        }
        let found = self.memory.allocations.remove(&address);
        let allocation = found.ok_or_else(|| unknown("allocation", address))?;
        let context = self.current_as(allocation.context, "allocation")?;
        if allocation.is_pooled {
            self.memory.pools.entry(context.device).or_default().used -= allocation.bytes;
        }
        Ok(checked!(context.executor.free(address, allocation.bytes))?)
    }

    /// The context of the plain allocation that holds an address.
    pub(super) fn allocation_context(&self, address: u64) -> Option<ContextId> {
        holding(&self.memory.allocations, address, |a| a.bytes).map(|(_, a)| a.context)
    }

    pub(crate) fn allocate_pinned(&mut self, bytes: usize, flags: u32) -> Result<u64> {
        self.check_allowed_in_capture()?;
        rule!(flags < 8, "the stand-in does not know the pinned memory flags {flags:#x}");
        let context = self.current()?;
        if bytes == 0 {
            return Ok(0);
        }
        let address = context.executor.allocate_pinned(bytes)?.expose_provenance().get() as u64;
        let is_portable = flags & PINNED_PORTABLE != 0;
        let pinned = Pinned { context: context.id, bytes: bytes as u64, is_portable };
        self.memory.pinned.insert(address, pinned);
        Ok(address)
    }

    pub(crate) fn free_pinned(&mut self, address: u64) -> Result {
        self.check_allowed_in_capture()?;
        let Some(pointer) = NonNull::new(address as *mut u8) else { return Ok(()) };
        let found = self.memory.pinned.remove(&address);
        let pinned = found.ok_or_else(|| unknown("pinned allocation", address))?;
        let context = self.current_as(pinned.context, "pinned memory")?;
        Ok(checked!(context.executor.free_pinned(pointer, pinned.bytes as usize))?)
    }

    /// Whether a host address is pinned for that context.
    pub(super) fn is_pinned(&self, address: u64, context: ContextId) -> bool {
        holding(&self.memory.pinned, address, |pinned| pinned.bytes)
            .is_some_and(|(_, pinned)| pinned.is_portable || pinned.context == context)
    }

    pub(crate) fn default_pool(&self, device: i32) -> Result<usize> {
        Ok(self.ordinal(device)? + 1)
    }

    fn pool(&mut self, handle: usize) -> Result<&mut Pool> {
        rule!((1..=self.devices.len()).contains(&handle), "{handle:#x} is not a pool");
        Ok(self.memory.pools.entry(handle - 1).or_default())
    }

    /// One of a pool's 64-bit attributes.
    pub(crate) fn pool_attribute(&mut self, handle: usize, attribute: u32) -> Result<u64> {
        let pool = self.pool(handle)?;
        match attribute {
            POOL_RELEASE_THRESHOLD => Ok(pool.release_threshold),
            POOL_RESERVED_HIGH | POOL_USED_HIGH => Ok(pool.peak),
            5 | 7 => Ok(pool.used),
            _ => Err(INVALID_VALUE),
        }
    }

    /// Sets a 64-bit attribute. The value is read only if the attribute is one.
    pub(crate) fn set_pool_attribute(
        &mut self,
        handle: usize,
        attribute: u32,
        value: impl Fn() -> u64,
    ) -> Result {
        let pool = self.pool(handle)?;
        match attribute {
            POOL_RELEASE_THRESHOLD => pool.release_threshold = value(),
            POOL_RESERVED_HIGH | POOL_USED_HIGH if value() == 0 => pool.peak = pool.used,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }
}
