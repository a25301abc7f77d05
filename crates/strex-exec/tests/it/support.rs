//! A simulated device, and an op whose result tells its inputs and their order.

use std::fmt::Debug;

use strex::sim::{Card, Schedule, Sim};
use strex::{Device, Grid, Kernel, Options, Result};
use strex_exec::{Op, OpContext, OpExecutor, OpGraph, Plan, StreamPolicy, Tensor};

pub(crate) const LEN: usize = 64;
pub(crate) const BYTES: u64 = 256;

pub(crate) struct Rig {
    pub(crate) sim: Sim,
    pub(crate) device: Device,
    pub(crate) executor: OpExecutor,
    pub(crate) mix: Kernel,
}

/// A device that runs nothing until it must.
pub(crate) fn rig() -> Rig {
    rig_with(Schedule::Late, 0, Options::new())
}

pub(crate) fn rig_with(schedule: Schedule, seed: u64, options: Options) -> Rig {
    let sim = Sim::builder().card(Card::h100()).schedule(schedule).seed(seed).build();
    let device = Device::open_with(sim.platform(), 0, options).unwrap();
    let mix = device.rust_kernel("mix", |block, (y, x, n): (*mut u32, *const u32, usize)| {
        // SAFETY: `mix_into` gives both `n` elements.
        block.range(n).for_each(|i| unsafe { *y.add(i) = mixed(*y.add(i), *x.add(i)) });
    });
    Rig { mix: mix.unwrap(), executor: OpExecutor::new(&device), sim, device }
}

pub(crate) fn mixed(y: u32, x: u32) -> u32 {
    y.wrapping_mul(3).wrapping_add(x)
}

pub(crate) fn mix_into(op: &OpContext, mix: &Kernel, y: &Tensor, x: &Tensor) -> Result<()> {
    let arguments = (y.view_mut::<u32>()?, x.view::<u32>()?, y.len().min(x.len()));
    // SAFETY: the arguments match the kernel, which stays within the shorter.
    unsafe { op.stream().launch(mix, Grid::linear(LEN), arguments) }
}

/// Sets an output to `start`, and mixes each input into it.
pub(crate) fn mix_output(op: &OpContext, mix: &Kernel, output: usize, start: u32) -> Result<()> {
    let y = op.alloc_output::<u32>(output, &[LEN])?;
    op.stream().fill(y.view_mut()?, start)?;
    op.inputs().iter().try_for_each(|x| mix_into(op, mix, y, x))
}

impl Rig {
    pub(crate) fn op(&self, name: &str, start: u32) -> Op {
        let mix = self.mix.clone();
        Op::from_fn(name, "Mix", move |op| mix_output(op, &mix, 0, start))
    }

    pub(crate) fn tensor(&self, value: u32) -> Tensor {
        Tensor::upload(&self.device.stream(), &[LEN], &[value; LEN]).unwrap()
    }

    /// Checks that no buffer is live and no rule was broken.
    pub(crate) fn finish(&self) {
        self.device.synchronize().unwrap();
        self.sim.assert_clean();
        assert_eq!(self.device.memory_stats().in_use_bytes, 0);
    }
}

/// The value that every element of a tensor has.
pub(crate) fn value(tensor: &Tensor) -> u32 {
    let values = tensor.to_vec::<u32>().unwrap();
    assert_eq!(values, [values[0]; LEN]);
    values[0]
}

pub(crate) fn identity(name: &str) -> Op {
    Op::from_fn(name, "Identity", |op| op.set_output(0, op.input(0)?.clone()).map(drop))
}

pub(crate) fn plan(graph: OpGraph, streams: usize) -> Plan {
    Plan::new(graph, &StreamPolicy::new().max_streams(streams)).unwrap()
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "{message}");
}
