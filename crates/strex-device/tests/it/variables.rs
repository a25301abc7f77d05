//! A module's variables: what waits for what, and what keeps the module.

use strex_device::{Device, ErrorKind, Grid, Kernel, Options, Result, Stream};
use strex_sim::{Call, Card, Sim};

use crate::support::*;

const SOURCE: &str = "__constant__ unsigned step = 1;
    __device__ unsigned total;
    __device__ const unsigned fixed[2] = {1, 2};
    __device__ const unsigned* const pointer = fixed;
    __global__ void add() { atomicAdd(&total, step * pointer[threadIdx.x]); }";

fn add(stream: &Stream, kernel: &Kernel) -> Result<()> {
    // SAFETY: the kernel has no parameter, and changes its variable atomically.
    unsafe { stream.launch(kernel, Grid::new([1; 3], [1; 3]), ()) }
}

#[test]
fn accesses_are_ordered_against_launches_under_every_schedule() -> Result<()> {
    for seed in 0..40 {
        let sim = Sim::builder().card(Card::h100()).seed(seed).build();
        let device = Device::open(sim.platform(), 0)?;
        let streams = [device.stream(), device.new_stream()?, device.new_stream()?];
        let module = device.compile(SOURCE)?;
        let kernel = module.kernel("add")?;
        add(&streams[0], &kernel)?;
        let (step, total) = (module.variable::<u32>("step")?, module.variable::<u32>("total")?);
        let (mut random, mut wanted, mut size) = (fastrand::Rng::with_seed(seed), 1, 1);
        for _ in 0..30 {
            let stream = &streams[random.usize(..3)];
            match random.u8(..5) {
                0 => assert_eq!(stream.read_variable(&total)?, [wanted], "seed {seed}"),
                1 => {
                    size = random.u32(..1000);
                    stream.write_variable(&step, &[size])?;
                }
                _ => {
                    add(stream, &kernel)?;
                    wanted += size;
                }
            }
        }
        drop((module, kernel, step, total));
        device.synchronize()?;
        sim.assert_clean();
    }
    Ok(())
}

#[test]
fn launches_wait_for_a_write_and_never_for_each_other() -> Result<()> {
    let rig = rig();
    let ((a, b), module) = (rig.streams(), rig.device.compile(SOURCE)?);
    let (kernel, step) = (module.kernel("add")?, module.variable::<u32>("step")?);
    a.write_variable(&step, &[2])?;
    rig.sim.clear_calls();
    [&a, &b, &a, &b, &a].into_iter().try_for_each(|stream| add(stream, &kernel))?;
    assert_eq!(rig.sim.counts()[&Call::WaitEvent], 1);
    assert_eq!(b.read_variable(&module.variable::<u32>("total")?)?, [10]);
    rig.finish();
    Ok(())
}

#[test]
fn what_would_be_unsound_is_refused() -> Result<()> {
    let (sim, first, second) = two_cards(Card::h100(), Options::new());
    let (stream, module) = (first.stream(), first.compile(SOURCE)?);
    // The loader maps these read-only.
    for name in ["fixed", "pointer", "__strex_kernels", "_DYNAMIC"] {
        assert_eq!(module.variable::<u8>(name).unwrap_err().kind(), ErrorKind::NotFound);
    }
    let step = module.variable::<u32>("step")?;
    let error = second.stream().write_variable(&step, &[1]).unwrap_err();
    assert!(error.to_string().contains("another device"), "{error}");
    let error = stream.capture(|| stream.read_variable(&step)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    sim.assert_clean();
    Ok(())
}
