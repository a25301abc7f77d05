//! Products by a plain kernel, for a device whose vendor's library is not there.

use strex_device::{Device, Grid, Module, Result, Stream};

use crate::Operands;
use crate::element::{Type, Types};
use crate::gemm::{Layout, Shape};

/// Beyond this many elements of `c`, each thread takes several.
const MOST_THREADS: usize = 1 << 24;

pub(crate) struct Engine(Module);

impl Engine {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        device.compile(include_str!("plain.cu")).map(Self)
    }

    /// # Safety
    ///
    /// The operands hold matrices of that shape and those types. `c` has elements, and overlaps
    /// neither of the others.
    pub(crate) unsafe fn queue(
        &self,
        stream: &Stream,
        shape: &Shape,
        types: Types,
        (a, b, c): Operands<'_>,
    ) -> Result<()> {
        let kernel = self.0.kernel(match (types.input, types.output) {
            (Type::F32, _) => "gemm_f32",
            (Type::F64, _) => "gemm_f64",
            (Type::F16, Type::F16) => "gemm_f16",
            (Type::F16, _) => "gemm_f16_f32",
            (Type::Bf16, Type::Bf16) => "gemm_bf16",
            (Type::Bf16, _) => "gemm_bf16_f32",
        })?;
        let &Shape { m, n, k, batch, alpha, beta, .. } = shape;
        let steps =
            [shape.a, shape.b, shape.c].map(|Layout { is_transposed, leading, stride, .. }| {
                if is_transposed { [1, leading, stride] } else { [leading, 1, stride] }
            });
        let mut product = [0; 13];
        product[..4].copy_from_slice(&[m, n, k, batch]);
        product[4..].copy_from_slice(steps.as_flattened());
        let grid = Grid::linear((batch * m * n).min(MOST_THREADS));
        // SAFETY: the arguments are the kernel's, and the caller vouches for the matrices.
        unsafe { stream.launch(&kernel, grid, (a, b, c, product, alpha, beta)) }
    }
}
