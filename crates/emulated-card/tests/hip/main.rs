//! Kernels that AMD's compiler builds and AMD's runtime runs on the emulated card, compared with
//! values from the host. `cargo xtask test-rocm` runs these for both targets, and so does
//! `cargo xtask on-emulator -- cargo test -p emulated-card --test hip -- --ignored` for one.

mod arithmetic;
mod failures;
mod threads;

use bytemuck::Pod;
use strex::{Device, Grid};

fn card() -> Device {
    let card = strex::open(0).unwrap();
    assert!(card.to_string().contains("(emulated)"), "{card} is not the emulated card");
    card
}

/// Runs the source's `kernel(const T* in, U* out)`, with `outputs` zeros to write to, and gives them.
fn launch<T: Pod + Send + Sync, U: Pod + Send + Sync>(
    device: &Device,
    source: &str,
    grid: Grid,
    inputs: &[T],
    outputs: usize,
) -> Vec<U> {
    let module = device.compile(source).unwrap_or_else(|error| panic!("{error}\n{source}"));
    let stream = device.stream();
    let (inputs, mut outputs) = (stream.upload(inputs).unwrap(), stream.zeros(outputs).unwrap());
    // SAFETY: each test's kernel has these two parameters. One that leaves its buffers does so on
    // the emulated card, at an address where that has no memory.
    unsafe { stream.launch(&module.kernel("kernel").unwrap(), grid, (&inputs, &mut outputs)) }
        .unwrap();
    stream.download(&outputs).unwrap()
}
