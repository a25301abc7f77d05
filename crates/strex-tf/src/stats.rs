//! The allocator's figures: through the executor's callbacks, and as the op `StrexMemoryStats`.
//!
//! The op exists because `get_memory_info` gives zeros for any plugin that has its own allocator.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use strex::{Device, Result};

use crate::abi::*;
use crate::boundary::{logged, with_status};
use crate::op::{OpContext, OpKernel, register_with};

fn figures(device: &Device) -> SP_AllocatorStats {
    let (stats, limit) = (device.memory_stats(), signed(device.memory_limit()));
    SP_AllocatorStats {
        struct_size: SP_AllocatorStats::SIZE,
        num_allocs: signed(stats.allocations),
        bytes_in_use: signed(stats.in_use_bytes),
        peak_bytes_in_use: signed(stats.peak_in_use_bytes),
        largest_alloc_size: signed(stats.largest_block_bytes),
        has_bytes_limit: 1,
        bytes_limit: limit,
        bytes_reserved: signed(stats.reserved_bytes),
        peak_bytes_reserved: signed(stats.peak_reserved_bytes),
        has_bytes_reservable_limit: 1,
        bytes_reservable_limit: limit,
        largest_free_block_bytes: signed(stats.largest_free_bytes),
    }
}

fn signed(figure: u64) -> i64 {
    figure.try_into().unwrap_or(i64::MAX)
}

pub(crate) extern "C" fn get_allocator_stats(
    device: &SP_Device,
    out: Slot<SP_AllocatorStats>,
) -> u8 {
    logged(|| device.get().map(|device| out.fill(figures(device)))).is_some().into()
}

/// The total is strex's limit, so that TensorFlow plans within a cap.
pub(crate) extern "C" fn device_memory_usage(
    device: &SP_Device,
    free: &mut MaybeUninit<i64>,
    total: &mut MaybeUninit<i64>,
) -> u8 {
    let Some(figures) = logged(|| device.get().map(figures)) else { return 0 };
    free.write((figures.bytes_limit - figures.bytes_in_use).max(0));
    total.write(figures.bytes_limit);
    1
}

struct MemoryStats;

impl OpKernel for MemoryStats {
    const NAME: &CStr = c"StrexMemoryStats";

    fn compute(context: &OpContext) -> Result<()> {
        let all = figures(context.stream().device());
        let values = [
            all.bytes_in_use,
            all.peak_bytes_in_use,
            all.bytes_reserved,
            all.peak_bytes_reserved,
            all.bytes_limit,
            all.num_allocs,
        ];
        let data = context.allocate::<i64>(0, &[values.len()])?.1;
        // SAFETY: the output is in host memory, aligned, of this size, and kept by the context.
        unsafe { data.cast::<[i64; 6]>().write(values) };
        Ok(())
    }
}

pub(crate) fn register() -> Result<()> {
    // SAFETY: the builder is used until it is registered, and TensorFlow copies the texts.
    with_status(|api, status| unsafe {
        let op = (api.TF_NewOpDefinitionBuilder)(MemoryStats::NAME.into());
        (api.TF_OpDefinitionBuilderAddOutput)(op, c"stats: int64".into());
        (api.TF_OpDefinitionBuilderSetIsStateful)(op, true);
        let shape = api.TF_ShapeInferenceContextSetUnknownShape;
        (api.TF_OpDefinitionBuilderSetShapeInferenceFunction)(op, shape);
        (api.TF_RegisterOpDefinition)(op, status);
    })?;
    // SAFETY: the builder is live, and TensorFlow copies the name.
    register_with::<MemoryStats>(|api, kernel, _| unsafe {
        (api.TF_KernelBuilder_HostMemory)(kernel, c"stats".into())
    })
}
