//! The 16-bit and 8-bit floats, against the `half` crate and the formats' definitions.

use std::fmt::Debug;
use std::sync::LazyLock;

use half::{bf16, f16};
use strex::{Grid, Module, Pod};

use crate::{assert_checks, device};

const SOURCE: &str = include_str!("narrow.cu");

/// Runs a kernel with a thread for each input, whose number is a multiple of 256.
fn map<In: Pod, Out: Pod>(kernel: &str, inputs: &[In]) -> Vec<Out> {
    static MODULE: LazyLock<Module> = LazyLock::new(|| device().compile(SOURCE).unwrap());
    assert_eq!(inputs.len() % 256, 0);
    let (device, kernel) = (device(), MODULE.kernel(kernel).unwrap());
    let stream = device.stream();
    let (x, mut y) = (stream.upload(inputs).unwrap(), stream.zeros(inputs.len()).unwrap());
    // SAFETY: each thread reads one input and writes one output, of the types that the caller names.
    unsafe { stream.launch(&kernel, Grid::linear(inputs.len()), (&x, &mut y)) }.unwrap();
    stream.download(&y).unwrap()
}

#[track_caller]
fn assert_same(got: f64, wanted: f64, case: impl Debug) {
    let is_same = got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan();
    assert!(is_same, "{got:e}, not {wanted:e}, for {case:x?}");
}

/// In the order of the kernels' rows.
#[derive(Clone, Copy, Debug)]
enum Mode {
    Nearest,
    Zero,
    Up,
    Down,
}

const MODES: [Mode; 4] = [Mode::Nearest, Mode::Zero, Mode::Up, Mode::Down];

/// A binary float, by its definition.
struct Format {
    name: &'static str,
    sign: u16,
    /// The value of each code that is finite and not negative, and then the step after the last.
    ladder: Vec<f64>,
    has_infinity: bool,
}

impl Format {
    fn new(name: &'static str, exponent_bits: u32, digits: u32, has_infinity: bool) -> Self {
        let (sign, bias) = (1u16 << (exponent_bits + digits), (1 << (exponent_bits - 1)) - 1);
        let value = |code: u16| {
            let (exponent, fraction) = (i32::from(code >> digits), code % (1 << digits));
            let whole = f64::from(exponent.min(1)) + f64::from(fraction) / f64::from(1 << digits);
            whole * 2f64.powi(exponent.max(1) - bias)
        };
        let end = sign - if has_infinity { 1 << digits } else { 1 };
        Self { name, sign, ladder: (0..=end).map(value).collect(), has_infinity }
    }

    fn sixteen_bits() -> [Self; 2] {
        [Self::new("half", 5, 10, true), Self::new("bfloat16", 8, 7, true)]
    }

    fn value(&self, code: u16) -> f64 {
        let (index, end) = (usize::from(code & !self.sign), self.ladder.len() - 1);
        let beyond = if index == end && self.has_infinity { f64::INFINITY } else { f64::NAN };
        let size = if index < end { self.ladder[index] } else { beyond };
        if code & self.sign == 0 { size } else { -size }
    }

    fn round(&self, x: f64, mode: Mode) -> f64 {
        let (size, end) = (x.abs(), self.ladder.len() - 1);
        let below = self.ladder[..end].partition_point(|&step| step <= size).saturating_sub(1);
        let (low, high) = (self.ladder[below], self.ladder[below + 1]);
        let goes_out = match mode {
            _ if x.is_nan() => return x,
            _ if x.is_infinite() => true,
            Mode::Nearest => {
                size > low.midpoint(high) || size == low.midpoint(high) && below % 2 == 1
            }
            Mode::Zero => false,
            Mode::Up => x > low,
            Mode::Down => x < -low,
        };
        self.value((below + usize::from(goes_out)) as u16).copysign(x)
    }

    /// For each code: its value, the tie after it, and that tie's neighbours among the floats.
    fn hard_cases(&self) -> Vec<f32> {
        let cases = |code| {
            let (x, index) = (self.value(code), usize::from(code & !self.sign));
            let tie =
                self.ladder.get(index + 1).map_or(x * 2.0, |next| x.midpoint(next.copysign(x)));
            [x as f32, tie as f32, (tie as f32).next_down(), (tie as f32).next_up()]
        };
        (0..=self.sign | (self.sign - 1)).flat_map(cases).collect()
    }
}

#[test]
fn every_16_bit_value_converts_as_the_half_crate_has_it() {
    let widens: [fn(u16) -> f32; 2] = [|x| f16::from_bits(x).into(), |x| bf16::from_bits(x).into()];
    let narrows: [fn(f32) -> u16; 2] =
        [|x| f16::from_f32(x).to_bits(), |x| bf16::from_f32(x).to_bits()];
    let codes = Vec::from_iter(0..=u16::MAX);
    for ((format, widen), narrow) in Format::sixteen_bits().iter().zip(widens).zip(narrows) {
        for (&code, got) in
            codes.iter().zip(map::<_, f32>(&format!("widen_{}", format.name), &codes))
        {
            assert_same(got.into(), widen(code).into(), (format.name, code));
        }
        let cases = format.hard_cases();
        for (&x, row) in
            cases.iter().zip(map::<_, [u16; 4]>(&format!("narrow_{}", format.name), &cases))
        {
            assert_same(widen(row[0]).into(), widen(narrow(x)).into(), (format.name, x));
            for (mode, code) in MODES.into_iter().zip(row) {
                assert_same(
                    format.value(code),
                    format.round(x.into(), mode),
                    (format.name, x, mode),
                );
            }
        }
    }
}

#[test]
fn doubles_and_integers_are_rounded_once() {
    for format in Format::sixteen_bits() {
        let ties = format.hard_cases().into_iter().skip(1).step_by(4 * 16).map(f64::from);
        let doubles: Vec<_> = ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).collect();
        for (&x, code) in doubles.iter().zip(map(&format!("from_double_{}", format.name), &doubles))
        {
            assert_same(format.value(code), format.round(x, Mode::Nearest), (format.name, x));
        }
        let near_ties = |i: i64| ((0x100 + i % 0x100) << (i % 43)) + i % 3 - 1;
        let integers: Vec<_> =
            (0..2048).flat_map(|i| [near_ties(i), -near_ties(i), i + 2040]).collect();
        let rows = map::<_, [u16; 4]>(&format!("from_integer_{}", format.name), &integers);
        for (&x, row) in integers.iter().zip(rows) {
            for (mode, code) in MODES.into_iter().zip(row) {
                assert_same(
                    format.value(code),
                    format.round(x as f64, mode),
                    (format.name, x, mode),
                );
            }
        }
    }
}

#[test]
fn conversions_to_integers_saturate() {
    let codes = Vec::from_iter(0..=u16::MAX);
    for format in Format::sixteen_bits() {
        for (&code, row) in
            codes.iter().zip(map::<_, [i32; 4]>(&format!("to_integer_{}", format.name), &codes))
        {
            let x = format.value(code);
            let (short, unsigned) = (x.ceil() as i16, x.floor() as u16);
            assert_eq!(
                row,
                [x.round_ties_even() as i32, x as i32, short.into(), unsigned.into()],
                "{x}"
            );
        }
    }
}

#[test]
fn arithmetic_is_rounded_correctly() {
    // The second operand is near the first in half of the pairs, and anywhere in the others.
    let other = |a: u16| {
        if a.is_multiple_of(2) { a.wrapping_mul(40_503) } else { a ^ (a.wrapping_mul(77) >> 4) }
    };
    let pairs: Vec<_> = (0..=u16::MAX).map(|a| [a, other(a)]).collect();
    for format in Format::sixteen_bits() {
        for (pair, row) in
            pairs.iter().zip(map::<_, [u16; 4]>(&format!("arithmetic_{}", format.name), &pairs))
        {
            let [a, b] = pair.map(|code| format.value(code));
            for (exact, code) in [a + b, a - b, a * b, a / b].into_iter().zip(row) {
                assert_same(
                    format.value(code),
                    format.round(exact, Mode::Nearest),
                    (format.name, pair),
                );
            }
        }
    }
}

#[test]
fn every_8_bit_value_converts_as_its_format_defines() {
    let codes = Vec::from_iter(0..=u8::MAX);
    for (format, most) in
        [(Format::new("e4m3", 4, 3, false), 448.0), (Format::new("e5m2", 5, 2, true), 57344.0)]
    {
        for (&code, got) in
            codes.iter().zip(map::<_, f32>(&format!("widen_{}", format.name), &codes))
        {
            assert_same(got.into(), format.value(code.into()), (format.name, code));
        }
        let every_scale = (0..=u16::MAX).map(|bits| bf16::from_bits(bits).to_f32());
        let cases: Vec<_> = format.hard_cases().into_iter().chain(every_scale).collect();
        for (&x, row) in
            cases.iter().zip(map::<_, [u8; 2]>(&format!("narrow_{}", format.name), &cases))
        {
            let x = f64::from(x);
            for (input, code) in [x, x.clamp(-most, most)].into_iter().zip(row) {
                assert_same(
                    format.value(code.into()),
                    format.round(input, Mode::Nearest),
                    (format.name, x),
                );
            }
        }
    }
}

#[test]
fn pairs_operators_and_atomics_give_what_cuda_documents() {
    assert_checks(&device(), SOURCE, &["check_half", "check_bfloat16", "check_fp8"], 64);
}
