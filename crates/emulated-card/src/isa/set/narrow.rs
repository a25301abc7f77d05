//! Vector instructions on 16-bit floats, and on pairs of 16-bit numbers.
//!
//! `half` computes through `f32`, which has enough digits to round each of these correctly.

use half::f16;

use super::Table;
use super::float::{class, comparisons};
use super::integer::compare;

pub(super) fn add(t: &mut Table) {
    t.vector("v_cvt_f16_f32", f16::from_f32);
    t.vector("v_cvt_f32_f16", f16::to_f32);
    t.vector("v_add_f16", |a: f16, b: f16| a + b);
    t.vector("v_sub_f16", |a: f16, b: f16| a - b);
    t.vector("v_mul_f16", |a: f16, b: f16| a * b);
    // As for the wider floats, the last step of a division does all of its work.
    t.vector("v_div_fixup_f16", |_: f16, divisor: f16, a: f16| a / divisor);
    t.vector("v_rndne_f16", |a: f16| f16::from_f32(a.to_f32().round_ties_even()));
    t.vector("v_pack_b32_f16", |low: f16, high: f16| {
        u32::from(high.to_bits()) << 16 | u32::from(low.to_bits())
    });
    comparisons::<f16>(t, "f16");
    compare(t, "class", "f16", |a: f16, classes: u32| {
        classes >> class(a.classify(), a.is_sign_negative(), a.to_bits() & 0x200 != 0) & 1 == 1
    });

    t.packed_halves("v_pk_add_f16", |a: f16, b: f16| a + b);
    t.packed_halves("v_pk_mul_f16", |a: f16, b: f16| a * b);
    t.packed_halves("v_pk_add_u16", u16::wrapping_add);
    t.mixed("v_fma_mix_f32", |sum| sum);
    t.mixed("v_fma_mixlo_f16", f16::from_f32);
}
