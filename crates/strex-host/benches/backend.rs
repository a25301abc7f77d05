//! The backend's costs at the trait level, each the best of several runs.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the rig keeps its own calls' contracts")]

#[path = "../tests/it/rig.rs"]
mod rig;

use std::hint::black_box;
use std::time::{Duration, Instant, SystemTime};

use rig::Rig;
use strex_platform::{Argument, EventKind, Grid, RustKernel};

const SOURCE: &str = r#"
#define SAXPY(name, Index) \
  extern "C" __global__ void name(float a, const float* x, float* y, int n) { \
    Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; \
    if (i < n) y[i] = a * x[i] + y[i]; \
  }
SAXPY(saxpy_int, int)
SAXPY(saxpy_size_t, size_t)
extern "C" __global__ void saxpy_strided(float a, const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = a * x[i] + y[i];
}
extern "C" __global__ void barrier() { for (int i = 0; i < 100; i++) __syncthreads(); }
extern "C" __global__ void shuffle() { for (int i = 0, x = 0; i < 100; i++) x += strex_shfl_xor(x, 1); }
"#;

fn best(runs: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..runs).map(time).fold(f64::MAX, f64::min)
}

const PAUSE: Duration = Duration::from_millis(100);

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn main() {
    let rig = Rig::new();
    let launches = |runs, count, function, grid, arguments: &[Argument]| {
        best(runs, || {
            (0..count).for_each(|_| rig.launch(function, grid, arguments));
            rig.synchronize().unwrap();
        }) / f64::from(count)
    };

    let n = 1 << 24;
    let (x, mut y) = (vec![1f32; n], vec![1f32; n]);
    let plain = best(20, || black_box(&mut y).iter_mut().zip(&x).for_each(|(y, x)| *y += 2.0 * x));
    println!("plain Rust saxpy of {n}: {:.2} ms", plain * 1e3);
    let (x, y, count) = (x.as_ptr(), y.as_mut_ptr(), n as i32);
    let arguments = [Argument::of(&2f32), Argument::of(&x), Argument::of(&y), Argument::of(&count)];
    for name in ["saxpy_int", "saxpy_size_t", "saxpy_strided"] {
        let time = launches(20, 1, rig.compile(SOURCE, name), Grid::linear(n), &arguments);
        println!("{name}: {:.2} times the plain loop's time", time / plain);
    }

    let small =
        launches(20, 10_000, rig.compile(SOURCE, "saxpy_int"), Grid::linear(1024), &arguments);
    println!("queued saxpy of 1024: {:.2} us", small * 1e6);
    for name in ["barrier", "shuffle"] {
        let time = launches(200, 1, rig.compile(SOURCE, name), Grid::linear(256), &[]);
        println!("{name}: {:.1} ns a thread", time / 25_600.0 * 1e9);
    }

    let nothing = rig.rust(RustKernel::new(|_, ()| {}));
    let event = rig.record(EventKind::Order);
    let round_trip = best(100, || {
        for _ in 0..100 {
            rig.launch(nothing, Grid::linear(1), &[]);
            unsafe { rig.device.record_event(event, rig.stream) }.unwrap();
            unsafe { rig.device.synchronize_event(event) }.unwrap();
        }
    });
    println!("launch, record and wait: {:.1} us", round_trip * 1e4);

    let empty = launches(100, 10_000, nothing, Grid::linear(1), &[]);
    println!("queued empty kernel: {:.0} ns", empty * 1e9);
    let idle = best(100, || (0..100).for_each(|_| rig.synchronize().unwrap()));
    println!("synchronize an idle stream: {:.0} ns", idle * 1e7);

    // The stream's thread runs out of work after each launch, as under a framework that is slower.
    let paced = (0..2000).map(|_| {
        spin(Duration::from_micros(10));
        best(1, || rig.launch(nothing, Grid::linear(1), &[]))
    });
    let mut paced = Vec::from_iter(paced);
    paced.sort_by(f64::total_cmp);
    println!("one launch every 10 us, median: {:.0} ns", paced[paced.len() / 2] * 1e9);

    let other = Rig::on(rig.device.clone());
    let chain = best(100, || {
        for (from, to) in [(&rig, &other), (&other, &rig)].repeat(100) {
            from.launch(nothing, Grid::linear(1), &[]);
            let event = from.record(EventKind::Order);
            unsafe { to.device.wait_event(to.stream, event) }.unwrap();
            unsafe { to.device.destroy_event(event) }.unwrap();
        }
        rig.synchronize().unwrap();
    });
    println!("launch in a chain over two streams: {:.2} us", chain * 5e3);

    let busy = rig.rust(RustKernel::new(|_, ()| spin(Duration::from_micros(5))));
    let shared = launches(200, 10, busy, Grid::new([64, 1, 1], [1; 3]), &[]);
    println!("64 blocks of 5 us, shared among the cores: {:.0} us", shared * 1e6);

    let pause = rig.rust(RustKernel::new(|_, ()| std::thread::sleep(PAUSE)));
    for count in [100, 1000] {
        let followers = Vec::from_iter((0..count).map(|_| Rig::on(rig.device.clone())));
        let fan_out = best(3, || {
            // The followers are asleep by the time that this stream goes on.
            rig.launch(pause, Grid::linear(1), &[]);
            for follower in &followers {
                rig.launch(busy, Grid::linear(1), &[]);
                let event = rig.record(EventKind::Order);
                unsafe { rig.device.wait_event(follower.stream, event) }.unwrap();
                unsafe { rig.device.destroy_event(event) }.unwrap();
            }
            followers.iter().for_each(|follower| follower.synchronize().unwrap());
        });
        let each = (fan_out - PAUSE.as_secs_f64()) / f64::from(count);
        println!("waking each of {count} streams that follow one: {:.0} us", each * 1e6);
    }

    let fresh =
        best(3, || _ = rig.compile(&format!("{SOURCE}// {:?}", SystemTime::now()), "barrier"));
    let cached = best(3, || _ = rig.compile(SOURCE, "barrier"));
    println!(
        "compile and load five kernels: {:.0} ms, or {:.1} ms cached",
        fresh * 1e3,
        cached * 1e3
    );
}
