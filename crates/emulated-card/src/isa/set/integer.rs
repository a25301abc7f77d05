//! Vector instructions on integers and bits.

use super::super::formula::{Formula, Lane, Value};
use super::super::{field, ones, signed_field};
use super::{Table, add_with_carry, high_product, signed_high_product, subtract_with_borrow};

pub(super) fn add(t: &mut Table) {
    t.vector("v_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", |a: u32| a);
    t.vector("v_mov_b64", |a: u64| a);
    t.packed_move("v_pk_mov_b32");
    t.vector("v_cndmask_b32", |a: u32, b: u32, is_chosen: bool| if is_chosen { b } else { a });
    arithmetic(t);
    bits(t);
    comparisons::<u16>(t, "u16");
    comparisons::<i16>(t, "i16");
    comparisons::<u32>(t, "u32");
    comparisons::<i32>(t, "i32");
    comparisons::<u64>(t, "u64");
    comparisons::<i64>(t, "i64");
}

fn arithmetic(t: &mut Table) {
    t.vector("v_add_u16", u16::wrapping_add);
    t.vector("v_sub_u16", u16::wrapping_sub);
    t.vector("v_mul_lo_u16", u16::wrapping_mul);
    t.vector("v_max_u16", u16::max);

    t.vector("v_add_u32", u32::wrapping_add);
    t.vector("v_add_u32:clamp", u32::saturating_add);
    t.vector("v_sub_u32", u32::wrapping_sub);
    t.vector("v_subrev_u32", |a: u32, b: u32| b.wrapping_sub(a));
    t.vector("v_add3_u32", |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c));
    t.vector("v_xad_u32", |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c));
    t.vector("v_lshl_add_u32", |a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c));
    t.vector("v_lshl_add_u64", |a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c));
    t.vector("v_add_lshl_u32", |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c));
    t.vector("v_min_u32", u32::min);
    t.vector("v_max_u32", u32::max);
    t.vector("v_min_i32", i32::min);
    t.vector("v_max_i32", i32::max);
    t.vector("v_min3_u32", |a: u32, b: u32, c: u32| a.min(b).min(c));

    t.vector("v_add_co_u32", u32::overflowing_add);
    t.vector("v_sub_co_u32", u32::overflowing_sub);
    t.vector("v_subrev_co_u32", |a: u32, b: u32| b.overflowing_sub(a));
    t.vector("v_addc_co_u32", add_with_carry);
    t.vector("v_subb_co_u32", subtract_with_borrow);
    t.vector("v_subbrev_co_u32", |a, b, borrow| subtract_with_borrow(b, a, borrow));

    t.vector("v_mul_lo_u32", u32::wrapping_mul);
    t.vector("v_mul_hi_u32", high_product);
    t.vector("v_mul_hi_i32", signed_high_product);
    t.vector("v_mul_u32_u24", |a, b| u24(a).wrapping_mul(u24(b)));
    t.vector("v_mul_i32_i24", |a, b| i24(a).wrapping_mul(i24(b)));
    t.vector("v_mul_hi_u32_u24", |a, b| high_product(u24(a), u24(b)));
    t.vector("v_mul_hi_i32_i24", |a, b| signed_high_product(i24(a), i24(b)));
    t.vector("v_mad_u32_u24", |a, b, c| u24(a).wrapping_mul(u24(b)).wrapping_add(c));
    t.vector("v_mad_i32_i24", |a, b, c| i24(a).wrapping_mul(i24(b)).wrapping_add(c));
    t.vector("v_mad_u64_u32", |a: u32, b: u32, c| (u64::from(a) * u64::from(b)).overflowing_add(c));
    t.vector("v_mad_i64_i32", |a: i32, b: i32, c| (i64::from(a) * i64::from(b)).overflowing_add(c));
}

fn bits(t: &mut Table) {
    t.vector("v_not_b32", |a: u32| !a);
    t.vector("v_and_b32", |a: u32, b: u32| a & b);
    t.vector("v_or_b32", |a: u32, b: u32| a | b);
    t.vector("v_xor_b32", |a: u32, b: u32| a ^ b);
    t.vector("v_xnor_b32", |a: u32, b: u32| !(a ^ b));
    t.vector("v_or3_b32", |a: u32, b: u32, c: u32| a | b | c);
    t.vector("v_and_or_b32", |a: u32, b: u32, c: u32| a & b | c);
    t.vector("v_bfi_b32", |mask: u32, a: u32, b: u32| mask & a | !mask & b);

    t.vector("v_lshlrev_b16", |by: u16, a: u16| a.wrapping_shl(by.into()));
    t.vector("v_lshrrev_b16", |by: u16, a: u16| a.wrapping_shr(by.into()));
    t.vector("v_ashrrev_i16", |by: u16, a: i16| a.wrapping_shr(by.into()));
    t.vector("v_lshlrev_b32", |by, a: u32| a.wrapping_shl(by));
    t.vector("v_lshrrev_b32", |by, a: u32| a.wrapping_shr(by));
    t.vector("v_ashrrev_i32", |by, a: i32| a.wrapping_shr(by));
    t.vector("v_lshlrev_b64", |by, a: u64| a.wrapping_shl(by));
    t.vector("v_lshrrev_b64", |by, a: u64| a.wrapping_shr(by));
    t.vector("v_ashrrev_i64", |by, a: i64| a.wrapping_shr(by));
    t.vector("v_lshl_or_b32", |a: u32, by, c: u32| a.wrapping_shl(by) | c);
    t.vector("v_alignbit_b32", |high, low, by: u32| (both(high, low) >> (by & 31)) as u32);

    t.vector("v_bfe_u32", |a, at: u32, bits: u32| field(a, at & 31, bits & 31));
    t.vector("v_bfe_i32", |a: i32, at: u32, n: u32| signed_field(a.into(), at & 31, n & 31) as i32);
    t.vector("v_perm_b32", permute);
    t.vector("v_bfrev_b32", u32::reverse_bits);
    t.vector("v_ffbh_u32", super::first_from_top);
    t.vector("v_ffbh_i32", super::first_unlike_sign);
    t.vector("v_ffbl_b32", |a: u32| super::first_from_bottom(a.into()));

    let count = |bits: u32, sum: u32| bits.count_ones().wrapping_add(sum);
    t.vector("v_bcnt_u32_b32", count);
    t.vector("v_mbcnt_lo_u32_b32", move |a: u32, sum, Lane(lane)| count(a & ones(lane), sum));
    t.vector("v_mbcnt_hi_u32_b32", move |a: u32, sum, Lane(lane)| {
        count(a & ones(lane.saturating_sub(32)), sum)
    });
}

fn comparisons<T: Value + PartialOrd>(t: &mut Table, of: &str) {
    ordering::<T>(t, of);
    compare(t, "ne", of, |a: T, b: T| a != b);
}

/// The comparisons that integers and floats have in common.
pub(super) fn ordering<T: Value + PartialOrd>(t: &mut Table, of: &str) {
    compare(t, "eq", of, |a: T, b: T| a == b);
    compare(t, "lt", of, |a: T, b: T| a < b);
    compare(t, "le", of, |a: T, b: T| a <= b);
    compare(t, "gt", of, |a: T, b: T| a > b);
    compare(t, "ge", of, |a: T, b: T| a >= b);
}

/// Adds a comparison, and its form that also leaves only the lanes in which it holds active.
pub(super) fn compare<Shape>(t: &mut Table, test: &str, of: &str, formula: impl Formula<Shape>) {
    t.vector(&format!("v_cmp_{test}_{of} v_cmpx_{test}_{of}"), formula);
}

fn u24(a: u32) -> u32 {
    field(a, 0, 24)
}

fn i24(a: i32) -> i32 {
    a << 8 >> 8
}

fn both(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Each byte of the selectors chooses one of eight bytes, one of four signs, all zeros or all ones.
fn permute(high: u32, low: u32, selectors: u32) -> u32 {
    let bytes = both(high, low).to_le_bytes();
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match usize::from(selector) {
        byte @ 0..8 => bytes[byte],
        sign @ 8..12 => (bytes[(sign - 8) * 2 + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => u8::MAX,
    }))
}
