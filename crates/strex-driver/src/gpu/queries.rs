//! Asking the driver about a loaded module: its variables, and its kernels' limits.

use std::ffi::{CString, c_int};
use std::ops::Range;

use strex_compile::names;
use strex_platform::{
    ErrorKind, FunctionHandle, KernelLimits, ModuleHandle, Occupancy, Result, Variables,
};

use super::Vendor;
use super::api::{self, Queries};
use super::device::GpuExecutor;
use crate::Outcome;

impl<V: Vendor> GpuExecutor<V> {
    fn ask(&self, call: impl FnOnce(&Queries) -> Outcome) -> Result<()> {
        let queries = self.binding.driver.queries.as_ref();
        self.binding
            .run(|_| call(queries.expect("the capabilities are offered only with their calls")))
    }

    /// The number that a call writes.
    fn count(&self, call: impl FnOnce(&Queries, &mut c_int) -> Outcome) -> Result<u32> {
        let mut value = 0;
        self.ask(|queries| call(queries, &mut value))?;
        Ok(value.try_into().unwrap_or(0))
    }
}

impl<V: Vendor> Variables for GpuExecutor<V> {
    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Range<u64>> {
        let symbol = names::variable_symbol(name).and_then(|symbol| CString::new(symbol).ok());
        let symbol = symbol.ok_or_else(|| names::unknown_variable(name))?;
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the caller gives a live module, and the pointers are to locals.
        let found = self.ask(|queries| unsafe {
            queries.variable(&mut address, &mut bytes, module, symbol.as_ptr())
        });
        match found {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(names::unknown_variable(name)),
            other => other.map(|()| address..address + bytes as u64),
        }
    }
}

impl<V: Vendor> Occupancy for GpuExecutor<V> {
    unsafe fn limits(&self, function: FunctionHandle) -> Result<KernelLimits> {
        let get = |attribute| {
            // SAFETY: the caller gives a live function, and the pointer is to a local.
            self.count(|queries, value| unsafe { queries.attribute(value, attribute, function) })
        };
        let fixed = get(api::KERNEL_SHARED_BYTES)?;
        // `Vendor::prepare` has let the kernel use all the rest.
        let dynamic = self.info.max_shared_bytes.saturating_sub(fixed);
        let mut limits = KernelLimits::new(get(api::KERNEL_MAX_THREADS)?, dynamic);
        limits.static_shared_bytes = Some(fixed);
        limits.registers = Some(get(api::KERNEL_REGISTERS)?);
        limits.local_bytes = Some(get(api::KERNEL_LOCAL_BYTES)?);
        Ok(limits)
    }

    unsafe fn blocks_per_multiprocessor(
        &self,
        function: FunctionHandle,
        threads: u32,
        shared_bytes: u32,
    ) -> Result<u32> {
        // SAFETY: the caller gives a live function and a block that fits it.
        self.count(|queries, blocks| unsafe {
            queries.occupancy(blocks, function, threads as c_int, shared_bytes as usize)
        })
    }
}
