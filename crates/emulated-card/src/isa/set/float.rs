//! Vector instructions on floats.
//!
//! Every result is rounded to nearest and keeps its subnormals. Where a card only approximates, as
//! in `v_rcp_f32` and `v_exp_f32`, the result here is the host's.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::num::FpCategory;

use super::super::formula::{Old, Value};
use super::Table;
use super::integer::{compare, ordering};

unsafe extern "C" {
    safe fn ldexp(x: f64, exponent: i32) -> f64;
    safe fn frexp(x: f64, exponent: &mut i32) -> f64;
}

/// Adds the instructions that floats of every width have.
macro_rules! each_width {
    ($t:ident, $float:ident) => {
        let (t, of) = (&mut *$t, stringify!($float));
        let names = |names: &str| names.replace('#', of);
        t.vector(&names("v_add_#"), |a: $float, b: $float| a + b);
        t.vector(&names("v_mul_#"), |a: $float, b: $float| a * b);
        t.vector(&names("v_fma_#"), $float::mul_add);
        t.vector(&names("v_fmac_#"), |a: $float, b, Old(c)| a.mul_add(b, c));
        t.vector(&names("v_min_#"), least::<$float>);
        t.vector(&names("v_max_#"), greatest::<$float>);
        t.vector(&names("v_rcp_#"), $float::recip);
        t.vector(&names("v_sqrt_#"), $float::sqrt);
        t.vector(&names("v_rsq_#"), |a: $float| a.sqrt().recip());
        t.vector(&names("v_trunc_#"), $float::trunc);
        t.vector(&names("v_floor_#"), $float::floor);
        t.vector(&names("v_ceil_#"), $float::ceil);
        t.vector(&names("v_rndne_#"), $float::round_ties_even);
        t.vector(&names("v_ldexp_#"), |a: $float, exponent| ldexp(a.into(), exponent) as $float);
        t.vector(&names("v_frexp_mant_#"), |a: $float| mantissa_and_exponent(a.into()).0 as $float);
        t.vector(&names("v_frexp_exp_i32_#"), |a: $float| mantissa_and_exponent(a.into()).1);
        t.vector(&names("v_cvt_u32_#"), |a: $float| a as u32);
        t.vector(&names("v_cvt_i32_#"), |a: $float| a as i32);
        t.vector(&names("v_cvt_#_u32"), |a: u32| a as $float);
        t.vector(&names("v_cvt_#_i32"), |a: i32| a as $float);

        // A division is these three, with a reciprocal and some multiplications between them. The
        // last sees both operands, so here it alone does the work.
        t.vector(&names("v_div_scale_#"), |a: $float, _: $float, _: $float| (a, false));
        t.vector(&names("v_div_fmas_#"), $float::mul_add);
        t.vector(&names("v_div_fixup_#"), |_: $float, divisor: $float, a: $float| a / divisor);

        comparisons::<$float>(t, of);
        compare(t, "class", of, |a: $float, classes: u32| {
            let is_quiet = a.pack() >> ($float::MANTISSA_DIGITS - 2) & 1 == 1;
            classes >> class(a.classify(), a.is_sign_negative(), is_quiet) & 1 == 1
        });
    };
}

pub(super) fn add(t: &mut Table) {
    each_width!(t, f32);
    each_width!(t, f64);

    t.vector("v_sub_f32", |a: f32, b: f32| a - b);
    t.vector("v_subrev_f32", |a: f32, b: f32| b - a);
    t.vector("v_fmamk_f32 v_fmaak_f32", f32::mul_add);
    t.vector("v_mad_f32 v_madmk_f32 v_madak_f32", |a: f32, b: f32, c: f32| a * b + c);
    t.vector("v_mac_f32", |a: f32, b: f32, Old(c): Old<f32>| a * b + c);
    t.vector("v_min3_f32", |a: f32, b, c| least(least(a, b), c));
    t.vector("v_max3_f32", |a: f32, b, c| greatest(greatest(a, b), c));
    t.vector("v_rcp_iflag_f32", f32::recip);
    t.vector("v_exp_f32", f32::exp2);
    t.vector("v_log_f32", f32::log2);

    t.vector("v_cvt_f64_f32", |a: f32| f64::from(a));
    t.vector("v_cvt_f32_f64", |a: f64| a as f32);
    for byte in 0..4 {
        t.vector(&format!("v_cvt_f32_ubyte{byte}"), move |a: u32| {
            f32::from((a >> (8 * byte)) as u8)
        });
    }

    t.packed("v_pk_add_f32", |a: f32, b: f32| a + b);
    t.packed("v_pk_mul_f32", |a: f32, b: f32| a * b);
    t.packed("v_pk_fma_f32", f32::mul_add);
}

/// Those that differ from the integers' in what they make of NaN.
pub(super) fn comparisons<T: Value + PartialOrd>(t: &mut Table, of: &str) {
    ordering::<T>(t, of);
    compare(t, "neq", of, |a: T, b: T| a != b);
    compare(t, "nlt", of, |a: T, b: T| a.partial_cmp(&b) != Some(Less));
    compare(t, "ngt", of, |a: T, b: T| a.partial_cmp(&b) != Some(Greater));
    compare(t, "nle", of, |a: T, b: T| matches!(a.partial_cmp(&b), None | Some(Greater)));
    compare(t, "nge", of, |a: T, b: T| matches!(a.partial_cmp(&b), None | Some(Less)));
    compare(t, "lg", of, |a: T, b: T| matches!(a.partial_cmp(&b), Some(Less | Greater)));
    compare(t, "nlg", of, |a: T, b: T| matches!(a.partial_cmp(&b), None | Some(Equal)));
    compare(t, "o", of, |a: T, b: T| a.partial_cmp(&b).is_some());
    compare(t, "u", of, |a: T, b: T| a.partial_cmp(&b).is_none());
}

/// A NaN loses to a number, and -0 is less than +0.
fn least<T: Value + PartialOrd>(a: T, b: T) -> T {
    match a.partial_cmp(&b) {
        Some(Equal) => T::unpack(a.pack() | b.pack()),
        order => {
            if order == Some(Less) || b.partial_cmp(&b).is_none() {
                a
            } else {
                b
            }
        }
    }
}

/// As [`least`].
fn greatest<T: Value + PartialOrd>(a: T, b: T) -> T {
    match a.partial_cmp(&b) {
        Some(Equal) => T::unpack(a.pack() & b.pack()),
        order => {
            if order == Some(Greater) || b.partial_cmp(&b).is_none() {
                a
            } else {
                b
            }
        }
    }
}

/// The mantissa's magnitude is from 0.5 up to 1. Zero, an infinity or NaN has the exponent 0.
fn mantissa_and_exponent(a: f64) -> (f64, i32) {
    let mut exponent = 0;
    (frexp(a, &mut exponent), exponent)
}

/// A number's bit in the mask of `v_cmp_class`: two kinds of NaN, and then from -∞ up to +∞.
pub(super) fn class(category: FpCategory, is_negative: bool, is_quiet: bool) -> u32 {
    let rank = match category {
        FpCategory::Nan => return is_quiet.into(),
        FpCategory::Zero => 0,
        FpCategory::Subnormal => 1,
        FpCategory::Normal => 2,
        FpCategory::Infinite => 3,
    };
    if is_negative { 5 - rank } else { 6 + rank }
}
