//! candle's own kernels, unmodified, against the same sums in Rust.
//!
//! `STREX_CANDLE_KERNELS` names the `src` folder of candle-kernels 0.11.1.

use std::path::PathBuf;

use half::{bf16, f16};
use strex::{Buffer, Grid, KernelArguments, Module, Null, Pod, Source};

use crate::device;

trait Float: Pod {
    const NAME: &str;
    /// The error that a result near 1 may have: a few of the type's steps.
    const ERROR: f32;
    fn of(x: f32) -> Self;
    fn get(self) -> f32;
}

macro_rules! floats {
    ($($type:ident $error:literal $of:expr;)*) => {$(
        impl Float for $type {
            const NAME: &str = stringify!($type);
            const ERROR: f32 = $error;
            fn of(x: f32) -> Self { $of(x) }
            fn get(self) -> f32 { self.into() }
        }
    )*};
}

floats! {
    f32 1e-5 f32::from;
    f16 3e-3 f16::from_f32;
    bf16 3e-2 bf16::from_f32;
}

/// Declares a test that runs a function with a file's module, for each type.
macro_rules! tests {
    ($($test:ident: $check:ident in $file:literal;)*) => {$(
        #[test]
        #[ignore = "needs candle's sources; ci/dialect.sh runs it"]
        fn $test() {
            let module = compile($file);
            $check::<f32>(&module);
            $check::<f16>(&module);
            $check::<bf16>(&module);
        }
    )*};
}

tests! {
    softmax_is_right: softmax in "reduce.cu";
    rms_norm_is_right: rms_norm in "reduce.cu";
    casts_are_right: casts in "cast.cu";
    sorting_is_right: sort in "sort.cu";
    a_convolution_is_right: convolution in "conv.cu";
    a_quantised_product_is_right: quantised_product in "quantized.cu";
}

fn compile(file: &str) -> Module {
    let folder =
        PathBuf::from(std::env::var_os("STREX_CANDLE_KERNELS").expect("STREX_CANDLE_KERNELS"));
    let source = Source::new(std::fs::read_to_string(folder.join(file)).unwrap());
    device().compile_source(&source.with_option(format!("-I{}", folder.display()))).unwrap()
}

/// Numbers from -2 to 2 that `T` holds exactly, and the same on the device.
fn numbers<T: Float>(count: usize, seed: usize) -> (Vec<f32>, Buffer<T>) {
    let number = |i| T::of(((i + seed) * 7919 % 1009) as f32 / 252.0 - 2.0);
    let numbers: Vec<T> = (0..count).map(number).collect();
    (numbers.iter().map(|x| x.get()).collect(), upload(&numbers))
}

fn upload<T: Pod>(values: &[T]) -> Buffer<T> {
    device().stream().upload(values).unwrap()
}

fn zeros<T: Pod>(count: usize) -> Buffer<T> {
    device().stream().zeros(count).unwrap()
}

fn download<T: Pod>(buffer: &Buffer<T>) -> Vec<T> {
    device().stream().download(buffer).unwrap()
}

fn launch(module: &Module, kernel: &str, grid: Grid, arguments: impl KernelArguments) {
    // SAFETY: each caller gives the shapes and arguments that candle gives that kernel.
    unsafe { device().stream().launch(&module.kernel(kernel).unwrap(), grid, arguments) }.unwrap();
}

/// The error is relative to the wanted value, or to `floor` if that is larger.
#[track_caller]
fn assert_near<T: Float>(got: &Buffer<T>, wanted: &[f32], floor: f32) {
    assert_eq!(got.len(), wanted.len());
    for (index, (got, wanted)) in download(got).into_iter().map(T::get).zip(wanted).enumerate() {
        let is_near = (got - wanted).abs() <= T::ERROR * wanted.abs().max(floor);
        assert!(is_near, "{got}, not {wanted}, at {index} in {}", T::NAME);
    }
}

fn softmax<T: Float>(module: &Module) {
    let ((x, on_device), mut y) = (numbers::<T>(6 * 100, 0), zeros::<T>(6 * 100));
    let grid = Grid::new([6, 1, 1], [1, 32, 1]);
    launch(module, &format!("softmax_{}", T::NAME), grid, (&on_device, &mut y, 100));
    let total = |row: &[f32]| row.iter().map(|x| x.exp()).sum::<f32>();
    let wanted = x.chunks(100).flat_map(|row| row.iter().map(|x| x.exp() / total(row)));
    assert_near(&y, &Vec::from_iter(wanted), 0.0);
}

/// A block of one warp, and one of 32 warps that meet in shared memory.
fn rms_norm<T: Float>(module: &Module) {
    for (columns, threads) in [(100, 32), (1500, 1024)] {
        let ((x, on_device), (alpha, scales)) =
            (numbers::<T>(3 * columns, 0), numbers::<T>(columns, 5));
        let (mut y, grid) = (zeros::<T>(x.len()), Grid::new([3, 1, 1], [threads, 1, 1]));
        let arguments = (&on_device, &mut y, &scales, columns as i32, threads, 1e-5f32);
        launch(module, &format!("rmsnorm_{}", T::NAME), grid, arguments);
        let wanted = x.chunks(columns).flat_map(|row| {
            let mean = row.iter().map(|x| x * x).sum::<f32>() / columns as f32;
            row.iter().zip(&alpha).map(move |(x, alpha)| x * alpha / (mean + 1e-5).sqrt())
        });
        assert_near(&y, &Vec::from_iter(wanted), 1e-3);
    }
}

fn cast<From: Pod, To: Pod>(module: &Module, from: &str, to: &str, x: &[From]) -> Vec<To> {
    let (mut y, kernel) = (zeros(x.len()), format!("cast_{from}_{to}"));
    launch(module, &kernel, Grid::linear(x.len()), (x.len(), 0usize, Null, &upload(x), &mut y));
    download(&y)
}

fn casts<T: Float>(module: &Module) {
    let wide: Vec<_> = (0..1001).map(|i| i as f32 * 0.2537).collect();
    let narrow: Vec<T> = cast(module, "f32", T::NAME, &wide);
    let exact: Vec<_> = wide.iter().map(|&x| T::of(x).get()).collect();
    assert_eq!(Vec::from_iter(narrow.iter().map(|x| x.get())), exact);
    assert_eq!(cast::<T, f32>(module, T::NAME, "f32", &narrow), exact);
    assert_eq!(
        cast::<T, f64>(module, T::NAME, "f64", &narrow),
        Vec::from_iter(exact.iter().map(|&x| f64::from(x)))
    );
    let whole: Vec<u32> = cast(module, T::NAME, "u32", &narrow);
    assert_eq!(whole, Vec::from_iter(exact.iter().map(|&x| x as u32)));
    let back = cast::<u32, T>(module, "u32", T::NAME, &whole).into_iter().map(|x| x.get() as u32);
    assert_eq!(Vec::from_iter(back), whole);
    let bytes: Vec<u8> = cast(module, T::NAME, "f8_e4m3", &[1.0, -0.3, 500.0].map(T::of));
    assert_eq!(bytes, [0x38, 0xaa, 0x7e]);
}

fn sort<T: Float>(module: &Module) {
    let ((x, on_device), mut order) = (numbers::<T>(3 * 100, 0), zeros::<u32>(3 * 100));
    let grid = Grid::new([3, 1, 1], [128, 1, 1]).with_shared_bytes(128 * 4);
    launch(module, &format!("asort_asc_{}", T::NAME), grid, (&on_device, &mut order, 100, 128));
    for (row, order) in x.chunks(100).zip(download(&order).chunks_mut(100)) {
        assert!(order.is_sorted_by_key(|&index| row[index as usize]), "{order:?} in {}", T::NAME);
        order.sort_unstable();
        assert_eq!(order, Vec::from_iter(0..100));
    }
}

/// Two sequences of 3 channels by 20, and 4 filters of 5 taps, with a stride of 2 and a padding of 1.
fn convolution<T: Float>(module: &Module) {
    let ((x, input), (w, filters)) = (numbers::<T>(2 * 3 * 20, 0), numbers::<T>(4 * 3 * 5, 9));
    let (shapes, mut y) =
        (upload(&[2usize, 3, 20, 60, 20, 1, 4, 3, 5, 15, 5, 1]), zeros::<T>(2 * 4 * 9));
    let arguments = (x.len(), 9usize, 2usize, 1usize, 1usize, &shapes, &input, &filters, &mut y);
    launch(module, &format!("conv1d_{}", T::NAME), Grid::linear(72), arguments);
    let output = |index: usize| {
        let (batch, filter, place) = (index / 36, index / 9 % 4, index % 9);
        let term = |tap: usize| {
            let at = (2 * place + tap % 5).checked_sub(1).filter(|&at| at < 20)?;
            Some(x[batch * 60 + tap / 5 * 20 + at] * w[filter * 15 + tap])
        };
        (0..15).filter_map(term).sum()
    };
    assert_near(&y, &Vec::from_iter((0..72).map(output)), 1.0);
}

/// A matrix of 4-bit weights times a vector. candle's product takes `f32`, so the vector is widened.
fn quantised_product<T: Float>(module: &Module) {
    const ROWS: usize = 5;
    const COLUMNS: usize = 2048;
    let (mut blocks, mut weights) = (Vec::new(), Vec::new());
    for block in 0..ROWS * COLUMNS / 32 {
        let scale = f16::from_f32(0.01 + (block % 7) as f32 / 100.0);
        let levels: [u8; 32] = std::array::from_fn(|i| ((block * 5 + i * i) % 16) as u8);
        blocks.extend(
            scale.to_le_bytes().into_iter().chain((0..16).map(|i| levels[i] | levels[i + 16] << 4)),
        );
        weights.extend(levels.map(|level| (f32::from(level) - 8.0) * scale.to_f32()));
    }
    let (x, narrow) = numbers::<T>(COLUMNS, 3);
    let widened: Vec<f32> = cast(&compile("cast.cu"), T::NAME, "f32", &download(&narrow));
    let (mut quantised, mut y) = (zeros::<[u32; 9]>(COLUMNS / 32), zeros::<f32>(ROWS));
    let (rows, columns) = (ROWS as i32, COLUMNS as i32);
    launch(
        module,
        "quantize_q8_1",
        Grid::linear(COLUMNS),
        (&upload(&widened), &mut quantised, columns, columns),
    );
    let arguments = (&upload(&blocks), &quantised, &mut y, columns, rows, columns, rows);
    launch(
        module,
        "mul_mat_vec_q4_0_q8_1_cuda1",
        Grid::new([ROWS as u32, 1, 1], [32, 4, 1]),
        arguments,
    );
    for (row, got) in weights.chunks(COLUMNS).zip(download(&y)) {
        let terms = || row.iter().zip(&x).map(|(weight, x)| weight * x);
        // Rounding the vector to 8 bits costs each term up to 0.4%, at random.
        let (wanted, spread) =
            (terms().sum::<f32>(), terms().map(|term| term * term).sum::<f32>().sqrt());
        assert!((got - wanted).abs() < 0.03 * spread, "{got}, not {wanted}, in {}", T::NAME);
    }
}
