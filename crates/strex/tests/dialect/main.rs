//! The kernel dialect, on the default device and on a simulated card with 64 lanes.
//!
//! `ci/dialect.sh` runs these on the CPU and on AMD's runtime, with the ones that need candle's
//! sources. The `.cu` files also go through NVRTC and hipRTC in `ci/vendor.sh`.
#![cfg(feature = "host")]

mod candle;
mod narrow;
mod sources;

use strex::{Device, Grid, Module, Source};

fn device() -> Device {
    strex::open(0).unwrap()
}

/// The default device, and beside the CPU a card whose waves have 64 lanes.
fn devices() -> Vec<Device> {
    let devices = [device()].into_iter();
    #[cfg(feature = "sim")]
    let devices = devices.chain((!device().info().is_gpu).then(|| {
        let card = strex::sim::Card::mi300x();
        Device::open(strex::sim::Sim::builder().card(card).build().platform(), 0).unwrap()
    }));
    devices.collect()
}

/// Runs one block of a kernel whose only parameter is an `int*`, and gives what it left there.
fn answer(device: &Device, module: &Module, kernel: &str, threads: u32) -> i32 {
    let (stream, kernel) = (device.stream(), module.kernel(kernel).unwrap());
    let mut out = stream.zeros::<i32>(1).unwrap();
    // SAFETY: each such kernel touches one `int`.
    unsafe { stream.launch(&kernel, Grid::new([1; 3], [threads, 1, 1]), (&mut out,)) }.unwrap();
    stream.download(&out).unwrap()[0]
}

/// Runs kernels that each leave the line of a failed `CHECK`, or else 1.
fn assert_checks(device: &Device, text: &str, kernels: &[&str], threads: u32) {
    let module = device.compile_source(&Source::new(text)).unwrap();
    for kernel in kernels {
        let line = answer(device, &module, kernel, threads);
        let check = text.lines().nth((line as usize).wrapping_sub(1));
        assert_eq!(line, 1, "{kernel} on {}: {check:?}", device.name());
    }
}

#[test]
fn the_library_gives_what_cuda_documents() {
    let kernels = ["integers", "bytes", "math", "rounding", "memory", "standard", "as_nvcc"];
    assert_checks(&device(), include_str!("library.cu"), &kernels, 1);
}

#[test]
fn a_warp_has_32_lanes_on_every_card() {
    for device in devices() {
        let kernels = ["shuffles", "votes", "partial", "block_sum", "groups", "coalesced"];
        assert_checks(&device, include_str!("warps.cu"), &kernels, 96);
    }
}
