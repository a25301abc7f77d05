//! Tests that need AMD's runtime and compiler on the emulated card: of the card's kernels, against
//! values from the host, and of strex where the conformance suite cannot go.
//! `cargo xtask test-rocm` runs these for both targets, and so does
//! `cargo xtask on-emulator -- cargo test -p emulated-card --test hip -- --ignored` for one.

mod arithmetic;
mod child;
mod failures;
mod runtime;
mod threads;

use bytemuck::Pod;
use strex::{Device, Grid};

fn card() -> Device {
    let card = strex::open(0).unwrap();
    assert!(card.to_string().contains("(emulated)"), "{card} is not the emulated card");
    card
}

/// The major and minor version of the HIP that strex loads.
fn hip_release() -> (i32, i32) {
    card();
    let mut version = 0;
    // SAFETY: the names are C strings, HIP is loaded already, and its function has this signature.
    unsafe {
        let loaded = [c"libamdhip64.so.7", c"libamdhip64.so.6"]
            .map(|name| libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        let hip = loaded.into_iter().find(|handle| !handle.is_null()).unwrap();
        let get: Option<unsafe extern "C" fn(*mut i32) -> i32> =
            std::mem::transmute(libc::dlsym(hip, c"hipRuntimeGetVersion".as_ptr()));
        assert_eq!(get.unwrap()(&mut version), 0);
    }
    (version / 10_000_000, version / 100_000 % 100)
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
