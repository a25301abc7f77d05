//! What the sanitizer costs: time for each access that it checks, and memory for each byte touched.

use std::fs;

use anyhow::{Context, Result};
use strex::sim::Sim;
use strex::{Device, Grid, Options};

use crate::table::{Figure, Table, Target};
use crate::timing::{Budget, time};

/// Each has `LEN` threads, and takes a buffer to read and one to write, of `LEN` floats each.
const KERNELS: &str = r#"
    #include <cuda_fp16.h>
    #define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
    __global__ void saxpy(const float* x, float* y) { y[INDEX] += 2 * x[INDEX]; }
    __global__ void halves(const float* x, float* y) { ((half*)y)[INDEX] += ((const half*)x)[INDEX]; }
    __global__ void transpose(const float* x, float* y) { y[INDEX % 512 * 512 + INDEX / 512] = x[INDEX]; }
    __global__ void bins(const float* x, float* y) { atomicAdd(y + INDEX % 64, x[INDEX]); }
    __global__ void tiles(const float* x, float* y) {
      __shared__ float a[16][16], b[16][16];
      int row = threadIdx.x / 16, column = threadIdx.x % 16;
      float sum = 0;
      for (int tile = 0; tile < 2; tile++) {
        a[row][column] = x[INDEX], b[row][column] = x[256 * tile + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += a[row][k] * b[k][column];
        __syncthreads();
      }
      y[INDEX] = sum;
    }"#;

const LEN: usize = 512 * 512;

/// Each kernel, what it stands for, and the accesses that one thread makes.
const CASES: [(&str, &str, usize); 5] = [
    ("saxpy", "saxpy", 3),
    ("halves", "a sum of 16-bit floats", 3),
    ("transpose", "a transpose", 2),
    ("bins", "atomics", 2),
    ("tiles", "a tiled product in shared memory", 2 * (4 + 32) + 1),
];

pub(crate) fn run(budget: Budget) -> Result<()> {
    Table::new("Host backend: the sanitizer").print(|table| {
        let (checked, plain) =
            (crate::host::open(Options::new().sanitize(true))?, crate::host::open(Options::new())?);
        for (kernel, what, accesses) in CASES {
            let mut contestants = Vec::new();
            for device in [&checked, &plain] {
                let (stream, kernel) = (device.stream(), device.compile(KERNELS)?.kernel(kernel)?);
                let (x, mut y) = (stream.zeros::<f32>(LEN)?, stream.zeros::<f32>(LEN)?);
                contestants.push(Box::new(move || {
                    time(|| {
                        // SAFETY: both buffers have `LEN` elements.
                        unsafe { stream.launch(&kernel, Grid::linear(LEN), (&x, &mut y)) }?;
                        Ok(stream.synchronize()?)
                    })
                }) as _);
            }
            let times = budget.race(LEN * accesses, &mut contestants)?;
            let target = Target::AtMost(Figure::Nanoseconds(30.0));
            table.compare(
                &format!("An access of {what}"),
                times[0],
                ("unchecked", times[1]),
                target,
            );
        }
        let (few, many) = (memory_per_byte(LEN)?, memory_per_byte(8 * LEN)?);
        let measure = "Memory for a byte touched: 8 MiB of a 16 GiB buffer";
        table.compare(measure, many, ("1 MiB of it", few), Target::Ratio(1.5));
        Ok(())
    })
}

/// How far the process's memory rises while saxpy reads and writes the start of a large buffer.
fn memory_per_byte(len: usize) -> Result<Figure> {
    let device =
        Device::open_with(Sim::builder().build().platform(), 0, Options::new().sanitize(true))?;
    let (stream, saxpy) = (device.stream(), device.compile(KERNELS)?.kernel("saxpy")?);
    let large = stream.alloc::<f32>(4 << 30)?;
    stream.fill(large.shared_mut().view_mut(..len)?, 1.0)?;
    stream.synchronize()?;
    // SAFETY: it only gives free memory back to the system.
    unsafe { libc::malloc_trim(0) };
    // This lowers the peak to the present figure.
    fs::write("/proc/self/clear_refs", "5")?;
    let before = peak_bytes()?;
    // SAFETY: the buffer has more than `len` elements, and each thread has its own.
    unsafe { stream.launch(&saxpy, Grid::linear(len), (&large, large.shared_mut())) }?;
    stream.synchronize()?;
    Ok(Figure::Count(((peak_bytes()? - before) / (4 * len) as f64).round()))
}

fn peak_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}
