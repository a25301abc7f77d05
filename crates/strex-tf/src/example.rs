//! The one kernel that comes with the plugin.

use std::ffi::CStr;

use strex::{Grid, Result};

use crate::boundary::logged;
use crate::{OpContext, OpKernel, register};

struct Relu;

impl OpKernel for Relu {
    const NAME: &CStr = c"Relu";

    fn compute(context: &OpContext) -> Result<()> {
        let input = context.input::<f32>(0)?;
        let mut output = context.output::<f32>(0, input.shape())?;
        let kernel = context.kernel(include_str!("relu.cu"), "relu")?;
        let (x, y) = (input.view()?, output.view_mut()?);
        // SAFETY: the arguments match the kernel, which stays within `x.len()` elements.
        unsafe { context.stream().launch(&kernel, Grid::linear(x.len()), (x, y, x.len() as u64)) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn TF_InitKernel() {
    logged(register::<Relu, f32>);
}
