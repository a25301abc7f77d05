//! Instructions that reach memory.

use super::super::access::High;
use super::super::formula::Value;
use super::super::text::Text;
use super::super::{Parsed, Run};
use super::Table;

pub(super) fn add(t: &mut Table) {
    t.add("s_load_dword", |text| load_scalars(text, 1));
    for words in [2, 4, 8, 16] {
        t.add(&format!("s_load_dwordx{words}"), move |text| load_scalars(text, words));
    }

    t.load::<u8>("ubyte", "u8");
    t.load::<i8>("sbyte", "i8");
    t.load::<u16>("ushort", "u16");
    t.load::<i16>("sshort", "i16");
    t.load::<[u32; 1]>("dword", "b32");
    t.load::<[u32; 2]>("dwordx2", "b64");
    t.load::<[u32; 3]>("dwordx3", "b96");
    t.load::<[u32; 4]>("dwordx4", "b128");

    t.store::<u8>("byte", "b8");
    t.store::<u16>("short", "b16");
    t.store::<High<u8>>("byte_d16_hi", "b8_d16_hi");
    t.store::<High<u16>>("short_d16_hi", "b16_d16_hi");
    t.store::<[u32; 1]>("dword", "b32");
    t.store::<[u32; 2]>("dwordx2", "b64");
    t.store::<[u32; 3]>("dwordx3", "b96");
    t.store::<[u32; 4]>("dwordx4", "b128");

    t.lds_pairs::<[u32; 1]>("b32");
    t.lds_pairs::<[u32; 2]>("b64");
    atomics(t);
}

fn atomics(t: &mut Table) {
    t.atomic("add", u32::wrapping_add);
    t.atomic("sub", u32::wrapping_sub);
    t.atomic("umin", u32::min);
    t.atomic("umax", u32::max);
    t.atomic("smin", i32::min);
    t.atomic("smax", i32::max);
    t.atomic("and", |old: u32, a: u32| old & a);
    t.atomic("or", |old: u32, a: u32| old | a);
    t.atomic("xor", |old: u32, a: u32| old ^ a);
    t.atomic("swap", |_: u32, new: u32| new);
    t.atomic("cmpswap", |old: u32, new, expected| if old == expected { new } else { old });
    t.atomic("add_x2", u64::wrapping_add);
    t.atomic("swap_x2", |_: u64, new: u64| new);
    t.atomic("cmpswap_x2", |old: u64, new, expected| if old == expected { new } else { old });
    t.atomic("add_f32", |old: f32, a: f32| old + a);
    t.atomic("add_f64", |old: f64, a: f64| old + a);

    t.lds_atomic("add_u32", u32::wrapping_add);
    t.lds_atomic("sub_u32", u32::wrapping_sub);
    t.lds_atomic("min_u32", u32::min);
    t.lds_atomic("max_u32", u32::max);
    t.lds_atomic("min_i32", i32::min);
    t.lds_atomic("max_i32", i32::max);
    t.lds_atomic("and_b32", |old: u32, a: u32| old & a);
    t.lds_atomic("or_b32", |old: u32, a: u32| old | a);
    t.lds_atomic("xor_b32", |old: u32, a: u32| old ^ a);
    t.lds_atomic("cmpst_b32", |old: u32, expected, new| if old == expected { new } else { old });
    t.lds_atomic("wrxchg_b32", |_: u32, new: u32| new);
    t.lds_atomic("add_u64", u64::wrapping_add);
    t.lds_atomic("and_b64", |old: u64, a: u64| old & a);
    t.lds_atomic("add_f32", |old: f32, a: f32| old + a);
    t.lds_atomic("add_f64", |old: f64, a: f64| old + a);
}

/// A scalar load ignores the two lowest bits of its address.
fn load_scalars(text: &mut Text, words: usize) -> Parsed<Run> {
    let result = text.operand(u32::TYPE)?.scalar()?;
    let (base, step) = (text.operand(u64::TYPE)?.uniform()?, text.operand(u64::TYPE)?.uniform()?);
    let offset = text.number("offset")?;
    text.flag("glc");
    Ok(Box::new(move |wave, group| {
        let start = base.read(wave).wrapping_add(step.read(wave)).wrapping_add(offset) & !3;
        let mut cursor = group.memory.cursor();
        for (register, word) in wave.scalars[result..][..words].iter_mut().zip(0..) {
            *register = cursor.read(start.wrapping_add(4 * word), 0)?;
        }
        Ok(())
    }))
}
