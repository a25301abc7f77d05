//! Matrix products on the host backend, beside `matrixmultiply` called directly and beside OpenBLAS.
//!
//! Each peer runs on one thread and on every core, and its better time counts. OpenBLAS's threads spin
//! after a call, so it is timed after the others and not in turn with them.

use std::ffi::{CStr, c_char, c_int};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use strex::Options;
use strex::blas::{Blas, Element, Gemm, Output, bf16, f16};
use strex_driver::Library;

use crate::table::{Figure, Table, Target};
use crate::timing::{Budget, Contestant, time};

/// `m`, `n` and `k`. One row is a token of a language model, whose weights are stored transposed.
const SHAPES: [(usize, usize, usize); 6] = [
    (256, 256, 256),
    (1024, 1024, 1024),
    (1, 576, 576),
    (1, 1536, 576),
    (1, 4096, 4096),
    (1, 49152, 576),
];

/// A debug build only shows that the benchmark runs.
const SHRINK: usize = if cfg!(debug_assertions) { 32 } else { 1 };

/// CBLAS's numbers for row-major order, and for a matrix as it is or transposed.
const ROW_MAJOR: c_int = 101;
const AS_STORED: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
struct OpenBlas {
    gemm: unsafe extern "C" fn(
        c_int, c_int, c_int, c_int, c_int, c_int, f32, *const f32, c_int, *const f32, c_int, f32,
        *mut f32, c_int,
    ),
    gemv: unsafe extern "C" fn(
        c_int, c_int, c_int, c_int, f32, *const f32, c_int, *const f32, c_int, f32, *mut f32, c_int,
    ),
    set_threads: unsafe extern "C" fn(c_int),
    /// With the processor that it chose its kernels for, which `OPENBLAS_CORETYPE` can correct.
    name: String,
}

impl OpenBlas {
    fn load() -> strex::Result<Self> {
        // SAFETY: a library of that name is OpenBLAS with 32-bit integers, and these are its signatures.
        unsafe {
            let library = Library::find(&["libopenblas.so.0"], &[])?;
            let core: unsafe extern "C" fn() -> *const c_char =
                library.symbol("openblas_get_corename")?;
            Ok(Self {
                name: format!("OpenBLAS for {}", CStr::from_ptr(core()).to_string_lossy()),
                gemm: library.symbol("cblas_sgemm")?,
                gemv: library.symbol("cblas_sgemv")?,
                set_threads: library.symbol("openblas_set_num_threads")?,
            })
        }
    }

    fn multiply(&self, Case { m, n, k, a, b, .. }: &Case, c: &mut [f32]) {
        let ([m, n, k], a, b) = ([*m, *n, *k].map(|size| size as c_int), a.as_ptr(), b.as_ptr());
        let c = c.as_mut_ptr();
        // SAFETY: the three hold matrices of these sizes.
        unsafe {
            if m == 1 {
                (self.gemv)(ROW_MAJOR, AS_STORED, n, k, 1.0, b, k, a, 1, 0.0, c, 1);
            } else {
                (self.gemm)(ROW_MAJOR, AS_STORED, TRANSPOSED, m, n, k, 1.0, a, k, b, k, 0.0, c, n);
            }
        }
    }
}

/// `a · bᵀ`, of small integers, so that every contestant must give the same result.
struct Case {
    m: usize,
    n: usize,
    k: usize,
    a: Vec<f32>,
    b: Vec<f32>,
    /// The products in one sample: enough that waiting for the last costs little.
    repeats: usize,
}

impl Case {
    fn new((m, n, k): (usize, usize, usize)) -> Self {
        let [m, n, k] = [m, n, k].map(|size| size.div_ceil(SHRINK));
        let numbers = |len: usize| Vec::from_iter((0..len).map(|i| (i % 7) as f32 - 3.0));
        let repeats = ((1 << 26) / (n * k * m.div_ceil(16))).clamp(4, 256).div_ceil(SHRINK);
        Self { m, n, k, a: numbers(m * k), b: numbers(n * k), repeats }
    }

    fn name(&self, types: &str) -> String {
        format!("{}×{} by {}×{}, {types}", self.m, self.k, self.k, self.n)
    }

    /// Queues the products through strex, and waits for the last.
    fn ours<'a, T: Element>(
        &'a self,
        blas: &'a Blas,
        convert: fn(f32) -> T,
        wanted: &[f32],
    ) -> Result<Contestant<'a>>
    where
        f32: Output<T>,
    {
        let (stream, gemm) = (blas.stream(), Gemm::new(self.m, self.n, self.k).transpose_b());
        let upload = |x: &[f32]| stream.upload(&Vec::from_iter(x.iter().copied().map(convert)));
        let (a, b, mut c) = (upload(&self.a)?, upload(&self.b)?, stream.alloc(wanted.len())?);
        blas.gemm(gemm, &a, &b, &mut c)?;
        ensure!(stream.download::<f32>(&c)? == wanted, "strex and matrixmultiply disagree");
        Ok(Box::new(move || {
            time(|| {
                (0..self.repeats).try_for_each(|_| blas.gemm(gemm, &a, &b, &mut c))?;
                Ok(stream.synchronize()?)
            })
        }))
    }

    /// Calls the library on that many threads. Each has its own part of `c`, and waits for no other.
    fn direct(&self, threads: usize, c: &mut [f32]) -> Result<Duration> {
        let &Self { m, n, k, .. } = self;
        let (rows, columns) =
            if m == 1 { (1, n.div_ceil(threads)) } else { (m.div_ceil(threads), n) };
        let part = |(index, c): (usize, &mut [f32])| {
            let (a, b, m, n) = match m {
                1 => (&self.a[..], &self.b[index * columns * k..], 1, c.len()),
                _ => (&self.a[index * rows * k..], &self.b[..], c.len() / n, n),
            };
            let (a, b, c, step) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr(), k as isize);
            for _ in 0..self.repeats {
                // SAFETY: the three hold matrices of these sizes.
                unsafe {
                    matrixmultiply::sgemm(m, k, n, 1.0, a, step, 1, b, 1, step, 0.0, c, n as _, 1);
                }
            }
        };
        time(|| {
            let mut parts = c.chunks_mut(rows * columns).enumerate();
            thread::scope(|scope| {
                let own = parts.next();
                parts.for_each(|other| _ = scope.spawn(move || part(other)));
                own.map(part);
            });
            Ok(())
        })
    }
}

fn better(times: &[Figure]) -> Figure {
    Figure::Nanoseconds(times.iter().map(|time| time.value()).fold(f64::MAX, f64::min))
}

pub(crate) fn run(budget: Budget) -> Result<()> {
    let device = crate::host::open(Options::new())?;
    let (blas, cores) = (Blas::new(&device.stream())?, device.info().multiprocessors as usize);
    let title = format!("Host backend: matrix products on {cores} cores");
    Table::new(title).print(|table| {
        let mut measured = Vec::new();
        for case in SHAPES.map(Case::new) {
            let (mut wanted, mut c) = (vec![0.0; case.m * case.n], vec![0.0; case.m * case.n]);
            case.direct(1, &mut wanted)?;
            let mut contestants = [
                case.ours(&blas, f32::from, &wanted)?,
                case.ours(&blas, f16::from_f32, &wanted)?,
                case.ours(&blas, bf16::from_f32, &wanted)?,
                Box::new(|| case.direct(1, &mut wanted)),
                Box::new(|| case.direct(cores, &mut c)),
            ];
            let times = budget.race(case.repeats, &mut contestants)?;
            drop(contestants);
            let peer = ("matrixmultiply, f32", better(&times[3..]));
            table.compare(&case.name("f32"), times[0], peer, Target::Ratio(1.1));
            table.compare(&case.name("f16"), times[1], peer, Target::None);
            table.compare(&case.name("bf16"), times[2], peer, Target::None);
            measured.push((case, wanted, times[0]));
        }
        let library = match OpenBlas::load() {
            Ok(library) => library,
            Err(error) => {
                table.skip("OpenBLAS", error);
                return Ok(());
            }
        };
        for (case, wanted, ours) in measured {
            let on = |threads: usize| -> Contestant {
                let (library, case, wanted) = (&library, &case, &wanted);
                let mut c = vec![0.0; wanted.len()];
                Box::new(move || {
                    // SAFETY: no call to OpenBLAS is running.
                    unsafe { (library.set_threads)(threads as c_int) };
                    let spent = time(|| {
                        (0..case.repeats).for_each(|_| library.multiply(case, &mut c));
                        Ok(())
                    });
                    ensure!(c == *wanted, "OpenBLAS and matrixmultiply disagree");
                    spent
                })
            };
            let times = budget.race(case.repeats, &mut [on(1), on(cores)])?;
            table.compare(&case.name("f32"), ours, (&library.name, better(&times)), Target::None);
        }
        Ok(())
    })
}
