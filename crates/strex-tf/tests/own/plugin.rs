//! A plugin with kernels of its own, made as the README says. `plugin.py` loads it.

use std::ffi::CStr;

use strex_tf::{OpContext, OpKernel, register};

struct OnesLike;

impl OpKernel for OnesLike {
    const NAME: &CStr = c"OnesLike";

    fn compute(context: &OpContext) -> strex::Result<()> {
        let input = context.input::<f32>(0)?;
        let mut output = context.output::<f32>(0, input.shape())?;
        context.stream().fill(output.view_mut()?, 1.0)
    }
}

/// Makes the mistake that the length of its input selects.
struct Faulty;

impl OpKernel for Faulty {
    const NAME: &CStr = c"Neg";

    fn compute(context: &OpContext) -> strex::Result<()> {
        match context.input::<f32>(0)?.shape() {
            [1] => context.input::<i64>(0).map(drop),
            [2] => context.input::<f32>(1).map(drop),
            [3] => context.output::<f32>(1, &[]).map(drop),
            [4] => context.output::<f32>(0, &[usize::MAX]).map(drop),
            _ => panic!("on purpose"),
        }
    }
}

/// TensorFlow calls this once, after it has loaded the plugin.
#[cfg_attr(not(feature = "example-kernel"), unsafe(no_mangle))]
#[allow(non_snake_case)]
pub extern "C" fn TF_InitKernel() {
    if let Err(error) = register::<OnesLike, f32>().and(register::<Faulty, f32>()) {
        eprintln!("{error}");
    }
}
