//! Expressions over `a`, `b` and `c`, on the card and on the CPU backend.
//!
//! Each runs once with operands that differ between lanes, and once with operands that a whole block
//! shares, for which the compiler uses scalar instructions.

use std::fmt::Debug;

use bytemuck::Pod;
use strex::{Device, Grid};

use crate::{card, launch};

const SOURCE: &str = r#"
__device__ void evaluate(const T* in, T* out, unsigned row) {
    T a = in[3 * row], b = in[3 * row + 1], c = in[3 * row + 2];
    out += row * COUNT;
    STATEMENTS
}
extern "C" __global__ void kernel(const T* __restrict__ in, T* __restrict__ out) {
    unsigned rows = gridDim.x;
    if (blockIdx.x * 64 < rows) evaluate(in, out, blockIdx.x * 64 + threadIdx.x);
    if (threadIdx.x == 0) evaluate(in, out + rows * COUNT, blockIdx.x);
}"#;

const ROWS: usize = 512;

/// Every pair of the special values, and then random ones.
fn operands<T: Copy>(special: &[T], random: impl Fn(&mut fastrand::Rng) -> T) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(1);
    let pairs = special.iter().flat_map(|&a| special.iter().map(move |&b| (a, b)));
    let mut values: Vec<T> = pairs.flat_map(|(a, b)| [a, b, random(&mut rng)]).collect();
    values.resize_with(3 * ROWS, || random(&mut rng));
    values
}

/// The expressions are one to a line.
fn compare<T: Pod + Debug + Send + Sync>(
    type_name: &str,
    expressions: &str,
    inputs: &[T],
    agree: impl Fn(T, T) -> bool,
) {
    let expressions: Vec<_> = expressions.trim().lines().map(str::trim).collect();
    let statements: String = expressions.iter().map(|text| format!("*out++ = {text};\n")).collect();
    let body = SOURCE.replace("STATEMENTS", &statements);
    let source = format!("typedef {type_name} T;\n#define COUNT {}\n{body}", expressions.len());
    let (grid, count) = (Grid::new([ROWS as u32, 1, 1], [64, 1, 1]), expressions.len());
    let [got, wanted] = [card(), Device::open(strex::host::platform().unwrap(), 0).unwrap()]
        .map(|device| launch::<T, T>(&device, &source, grid, inputs, 2 * ROWS * count));
    for (index, (&got, &wanted)) in got.iter().zip(&wanted).enumerate() {
        let (text, row) = (expressions[index % count], &inputs[3 * (index / count % ROWS)..][..3]);
        assert!(agree(got, wanted), "{text} of {type_name} {row:?} is {got:?}, not {wanted:?}");
    }
}

/// For unsigned types, whose signed counterpart is `S`.
const INTEGERS: &str = "
    a + b - c
    a * b + c
    (a & b) | (~a & c)
    a ^ ~b
    a << (b % (8 * sizeof(T)))
    a >> (b % (8 * sizeof(T)))
    S(a) >> (b % (8 * sizeof(T)))
    a < b ? a : c
    S(a) >= S(b) ? b : c
    b ? a / b : 0
    b ? a % b : 0
    b && ~b ? S(a) / S(b) : 0
    b && ~b ? S(a) % S(b) : 0
    a / 7 + a % 1000
    (a >> 5 & 0x3ff) * (b & 0xffff)
    (signed char)(a >> 8) * (short)b
    (unsigned char)a + (unsigned short)(b >> 16)
    __popcll(a) + 100 * __clzll(a) + 10000 * __ffsll((long long)a)
    __brev(a) ^ __umulhi(a, b) ^ __mulhi(a, c)
    float(a >> 1) / 4
    double(a >> 1) / 4";

#[test]
#[ignore = "needs the emulated card"]
fn integers_of_32_bits() {
    let special = [0, 1, 2, 31, 32, 0xff_ffff, 0x7fff_ffff, 1 << 31, u32::MAX - 1, u32::MAX];
    let inputs = operands(&special, |rng| rng.u32(..) >> rng.u32(..32));
    compare("unsigned", &INTEGERS.replace("S(", "(int)("), &inputs, |a, b| a == b);
}

#[test]
#[ignore = "needs the emulated card"]
fn integers_of_64_bits() {
    let special = [0, 1, 63, 64, u32::MAX.into(), 1 << 32, (1 << 63) - 1, 1 << 63, u64::MAX];
    let inputs = operands(&special, |rng| rng.u64(..) >> rng.u32(..64));
    compare("unsigned long long", &INTEGERS.replace("S(", "(long long)("), &inputs, |a, b| a == b);
}

/// Their results are exact. None multiplies and then adds, which only the card would fuse.
const FLOATS: &str = "
    a + b
    a - fabs(b)
    -a * b
    a / b
    1 / a
    fma(a, b, c)
    sqrt(a)
    fmin(a, b) + T(0)
    fmax(fmax(a, b), c) + T(0)
    floor(a)
    ceil(a)
    trunc(a)
    rint(a)
    copysign(a, b)
    ldexp(a, 5)
    a < b ? a : c
    !(a >= b) + 2 * (a == b) + 4 * isnan(a) + 8 * (fabs(a) > T(1e38))
    fabs(a) < T(1e9) ? (int)a | 1 : 0
    fabs(a) < T(1e18) ? (long long)a | 1 : 0
    (float)a";

/// The host's library and AMD's each come within a few units in the last place.
const FUNCTIONS: &str = "
    exp(a)
    log(a)
    pow(a, b)
    tanh(a)";

macro_rules! floats {
    ($test:ident, $float:ident, $type_name:literal) => {
        #[test]
        #[ignore = "needs the emulated card"]
        fn $test() {
            let limits = [$float::MIN_POSITIVE / 8.0, $float::MAX, $float::INFINITY, $float::NAN];
            let special = [0.0, 0.5, 1.0, 2.5, 3.0].into_iter().chain(limits);
            let special: Vec<$float> = special.flat_map(|x| [x, -x]).collect();
            let scaled =
                |rng: &mut fastrand::Rng| (rng.$float() - 0.5) * $float::powi(2.0, rng.i32(-4..12));
            let inputs = operands(&special, scaled);
            let same =
                |a: $float, b: $float| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            compare($type_name, FLOATS, &inputs, same);
            let close = |a, b| same(a, b) || a.to_bits().abs_diff(b.to_bits()) <= 4;
            compare($type_name, FUNCTIONS, &inputs, close);
        }
    };
}

floats!(floats_of_32_bits, f32, "float");
floats!(floats_of_64_bits, f64, "double");
