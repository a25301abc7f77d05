//! Products on the CPU and the simulator, as Rust kernels.
//!
//! A product is cut into tiles of `c`, and each block of the launch computes some. So the backend
//! spreads a product over its own threads, and captures it, as it does any kernel.

mod general;
mod number;
mod thin;
mod tile;

use half::{bf16, f16};
use strex_device::{Device, Grid, Kernel, Result, Stream, ThreadBlock};

use self::number::Number;
use self::tile::{Plan, Tile};
use crate::Operands;
use crate::element::Types;
use crate::gemm::Shape;

/// Beyond this many blocks, each takes several tiles.
const MOST_BLOCKS: usize = 1 << 16;

/// The kernels for one pair of types. Thin and general products each have their own kernel. That is
/// because the CPU backend uses a kernel's last launch to decide whether to spread its next one
/// over threads.
struct Kernels {
    types: Types,
    thin: Kernel,
    general: Kernel,
}

impl Kernels {
    fn load<T: Number, O: Number<Sum = T::Sum>>(device: &Device, name: &str) -> Result<Self> {
        let load = |multiply: unsafe fn(Tile<T, O>)| {
            device.rust_kernel(name, move |block: ThreadBlock, (a, b, c, plan): (_, _, _, Plan)| {
                let (first, blocks) = (block.index[0] as usize, block.grid.blocks[0] as usize);
                for index in (first..plan.tiles()).step_by(blocks) {
                    // SAFETY: only `queue` launches this, with matrices that fit the plan, and no two
                    // tiles share an element of `c`.
                    unsafe { multiply(plan.tile(index, a, b, c)) };
                }
            })
        };
        let types = Types { input: T::TYPE, output: O::TYPE };
        Ok(Self { types, thin: load(thin::multiply)?, general: load(general::multiply)? })
    }
}

pub(crate) struct Engine {
    kernels: Vec<Kernels>,
    /// How many tiles the device works on at once.
    threads: usize,
}

impl Engine {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let kernels = vec![
            Kernels::load::<f32, f32>(device, "gemm_f32")?,
            Kernels::load::<f64, f64>(device, "gemm_f64")?,
            Kernels::load::<f16, f16>(device, "gemm_f16")?,
            Kernels::load::<f16, f32>(device, "gemm_f16_f32")?,
            Kernels::load::<bf16, bf16>(device, "gemm_bf16")?,
            Kernels::load::<bf16, f32>(device, "gemm_bf16_f32")?,
        ];
        // A simulated card runs its blocks one after another.
        let threads = if device.info().is_gpu { 1 } else { device.info().multiprocessors.max(1) };
        Ok(Self { kernels, threads: threads as usize })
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
        let kernels = self.kernels.iter().find(|kernels| kernels.types == types);
        let kernels = kernels.expect("each `Output` of each `Element` has kernels");
        let (mut plan, mut inputs) = (Plan::new(shape), (a, b));
        if plan.n < plan.m && plan.n <= thin::MOST_ROWS {
            (plan, inputs) = (plan.transposed(), (b, a));
        }
        let (kernel, plan) = if plan.m <= thin::MOST_ROWS || plan.k == 0 {
            (&kernels.thin, thin::cut(plan, self.threads))
        } else {
            (&kernels.general, general::cut(plan, self.threads))
        };
        let grid = Grid::new([plan.tiles().min(MOST_BLOCKS) as u32, 1, 1], [1; 3]);
        // SAFETY: the arguments are the kernel's, and the caller vouches for the matrices.
        unsafe { stream.launch(kernel, grid, (inputs.0, inputs.1, c, plan)) }
    }
}
