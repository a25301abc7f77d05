//! Scalar instructions that compute.

use super::super::formula::{Old, Value};
use super::super::{field, signed_field};
use super::{Table, first_from_bottom, first_from_top};

pub(super) fn add(t: &mut Table) {
    t.scalar("s_mov_b32", |a: u32| a);
    t.scalar("s_mov_b64", |a: u64| a);
    t.scalar("s_movk_i32 s_sext_i32_i16", |a: i16| i32::from(a));
    t.scalar("s_sext_i32_i8", |a: u32| i32::from(a as i8));
    t.scalar("s_pack_ll_b32_b16", |low: u32, high: u32| field(low, 0, 16) | high << 16);
    t.scalar("s_cselect_b32", |a: u32, b: u32, scc: bool| if scc { a } else { b });
    t.scalar("s_cselect_b64", |a: u64, b: u64, scc: bool| if scc { a } else { b });
    arithmetic(t);
    bits(t);
    comparisons::<u32, u16>(t, "u32");
    comparisons::<i32, i16>(t, "i32");
    t.scalar("s_cmp_eq_u64", |a: u64, b: u64| a == b);
    t.scalar("s_cmp_lg_u64", |a: u64, b: u64| a != b);
    t.scalar("s_bitcmp0_b32", |a: u32, at| a.wrapping_shr(at) & 1 == 0);
    t.scalar("s_bitcmp1_b32", |a: u32, at| a.wrapping_shr(at) & 1 == 1);
}

fn arithmetic(t: &mut Table) {
    t.scalar("s_add_u32", u32::overflowing_add);
    t.scalar("s_sub_u32", u32::overflowing_sub);
    t.scalar("s_add_i32", i32::overflowing_add);
    t.scalar("s_sub_i32", i32::overflowing_sub);
    t.scalar("s_addc_u32", super::add_with_carry);
    t.scalar("s_subb_u32", super::subtract_with_borrow);
    t.scalar("s_addk_i32", |Old(a): Old<i32>, b: i16| a.overflowing_add(b.into()));
    t.scalar("s_mulk_i32", |Old(a): Old<i32>, b: i16| a.wrapping_mul(b.into()));
    t.scalar("s_mul_i32", i32::wrapping_mul);
    t.scalar("s_mul_hi_u32", super::high_product);
    t.scalar("s_mul_hi_i32", super::signed_high_product);
    t.scalar("s_abs_i32", |a: i32| nonzero(a.wrapping_abs()));
    t.scalar("s_min_u32", |a: u32, b: u32| (a.min(b), a < b));
    t.scalar("s_max_u32", |a: u32, b: u32| (a.max(b), a > b));
    t.scalar("s_min_i32", |a: i32, b: i32| (a.min(b), a < b));
    t.scalar("s_max_i32", |a: i32, b: i32| (a.max(b), a > b));
}

/// Adds the instructions on bits that come in both widths.
macro_rules! each_width {
    ($t:ident, $bits:literal, $unsigned:ty, $signed:ty) => {
        let (t, name) = (&mut *$t, |name: &str| format!("{name}{}", $bits));
        t.scalar(&name("s_not_b"), |a: $unsigned| nonzero(!a));
        t.scalar(&name("s_and_b"), |a: $unsigned, b: $unsigned| nonzero(a & b));
        t.scalar(&name("s_or_b"), |a: $unsigned, b: $unsigned| nonzero(a | b));
        t.scalar(&name("s_xor_b"), |a: $unsigned, b: $unsigned| nonzero(a ^ b));
        t.scalar(&name("s_andn2_b"), |a: $unsigned, b: $unsigned| nonzero(a & !b));
        t.scalar(&name("s_orn2_b"), |a: $unsigned, b: $unsigned| nonzero(a | !b));
        t.scalar(&name("s_nand_b"), |a: $unsigned, b: $unsigned| nonzero(!(a & b)));
        t.scalar(&name("s_nor_b"), |a: $unsigned, b: $unsigned| nonzero(!(a | b)));
        t.scalar(&name("s_xnor_b"), |a: $unsigned, b: $unsigned| nonzero(!(a ^ b)));
        t.scalar(&name("s_lshl_b"), |a: $unsigned, by| nonzero(a.wrapping_shl(by)));
        t.scalar(&name("s_lshr_b"), |a: $unsigned, by| nonzero(a.wrapping_shr(by)));
        t.scalar(&name("s_ashr_i"), |a: $signed, by| nonzero(a.wrapping_shr(by)));
        t.scalar(&name("s_bcnt1_i32_b"), |a: $unsigned| nonzero(a.count_ones()));
        t.scalar(&name("s_ff1_i32_b"), |a: $unsigned| first_from_bottom(a.into()));
        t.scalar(&name("s_bitset0_b"), |Old(a): Old<$unsigned>, at: u32| a & !(1 << at % $bits));
        t.scalar(&name("s_bitset1_b"), |Old(a): Old<$unsigned>, at: u32| a | 1 << at % $bits);
        t.scalar(&name("s_bfe_i"), |a: $signed, which: u32| {
            nonzero(signed_field(a.into(), which % $bits, width(which)) as $signed)
        });
    };
}

fn bits(t: &mut Table) {
    each_width!(t, 32, u32, i32);
    each_width!(t, 64, u64, i64);
    t.scalar("s_bfe_u32", |a, which: u32| nonzero(field(a, which % 32, width(which))));
    t.scalar("s_brev_b32", u32::reverse_bits);
    t.scalar("s_flbit_i32", super::first_unlike_sign);
    t.scalar("s_flbit_i32_b32", first_from_top);
    t.scalar("s_flbit_i32_b64", |a: u64| if a == 0 { u32::MAX } else { a.leading_zeros() });
}

/// Adds each comparison of two operands, and of one with a 16-bit constant.
fn comparisons<T: Value + Ord, Short: Value + Into<T>>(t: &mut Table, of: &str) {
    type Test<T> = (&'static str, fn(&T, &T) -> bool);
    let tests: [Test<T>; 6] =
        [("eq", T::eq), ("lg", T::ne), ("lt", T::lt), ("le", T::le), ("gt", T::gt), ("ge", T::ge)];
    for (test, holds) in tests {
        t.scalar(&format!("s_cmp_{test}_{of}"), move |a: T, b: T| holds(&a, &b));
        t.scalar(&format!("s_cmpk_{test}_{of}"), move |a: T, b: Short| holds(&a, &b.into()));
    }
}

/// A result, with the condition code that most instructions on bits set.
fn nonzero<T: Value>(result: T) -> (T, bool) {
    (result, result.pack() != 0)
}

/// The width of a bit field, from the operand that has its place too.
fn width(which: u32) -> u32 {
    field(which, 16, 7)
}
