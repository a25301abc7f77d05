//! Instructions that branch, choose the active lanes, or move values between lanes.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::super::formula::Value;
use super::super::text::Text;
use super::super::wave::{EXEC, LANES, VCC, Wave};
use super::super::{Parsed, Run};
use super::Table;
use crate::Stop;

/// They wait, or keep caches in order, and every instruction here is complete when it ends.
const WITHOUT_EFFECT: &str = "s_nop s_waitcnt s_sleep s_setprio s_dcache_wb s_dcache_inv \
    buffer_wbl2 buffer_inv buffer_invl2 buffer_wbinvl1 buffer_wbinvl1_vol";

pub(super) fn add(t: &mut Table) {
    t.add(WITHOUT_EFFECT, |text| fixed(text, || Ok(())));
    t.add("s_endpgm", |text| fixed(text, || Err(Stop::Ended)));
    t.add("s_barrier", |text| fixed(text, || Err(Stop::Barrier)));
    t.add("s_trap", |text| fixed(text, || Err(Stop::Trap)));

    t.add("s_branch", |text| branch(text, |_| true));
    t.add("s_cbranch_scc0", |text| branch(text, |wave| !wave.scc));
    t.add("s_cbranch_scc1", |text| branch(text, |wave| wave.scc));
    t.add("s_cbranch_vccz", |text| branch(text, |wave| wave.scalar_pair(VCC) == 0));
    t.add("s_cbranch_vccnz", |text| branch(text, |wave| wave.scalar_pair(VCC) != 0));
    t.add("s_cbranch_execz", |text| branch(text, |wave| wave.exec() == 0));
    t.add("s_cbranch_execnz", |text| branch(text, |wave| wave.exec() != 0));

    // There is no clock, so the count is that of the readings.
    t.add("s_memtime", |text| {
        static TICKS: AtomicU64 = AtomicU64::new(0);
        let result = text.operand(u64::TYPE)?.scalar()?;
        on_wave(move |wave| wave.set_scalar_pair(result, TICKS.fetch_add(1, Relaxed)))
    });
    t.add("s_getpc_b64", |text| {
        let result = text.operand(u64::TYPE)?.scalar()?;
        on_wave(move |wave| wave.set_scalar_pair(result, wave.pc))
    });
    t.add("s_setpc_b64", |text| {
        let target = text.operand(u64::TYPE)?.uniform()?;
        on_wave(move |wave| wave.pc = target.read(wave))
    });
    t.add("s_swappc_b64", |text| {
        let result = text.operand(u64::TYPE)?.scalar()?;
        let target = text.operand(u64::TYPE)?.uniform()?;
        on_wave(move |wave| {
            let (after, target) = (wave.pc, target.read(wave));
            wave.pc = target;
            wave.set_scalar_pair(result, after);
        })
    });

    t.add("s_and_saveexec_b64", |text| save_exec(text, |a, exec| a & exec));
    t.add("s_or_saveexec_b64", |text| save_exec(text, |a, exec| a | exec));
    t.add("s_xor_saveexec_b64", |text| save_exec(text, |a, exec| a ^ exec));
    t.add("s_andn2_saveexec_b64", |text| save_exec(text, |a, exec| a & !exec));
    between_lanes(t);
}

fn between_lanes(t: &mut Table) {
    t.add("v_readfirstlane_b32", |text| {
        let result = text.operand(u32::TYPE)?.scalar()?;
        let source = text.operand(u32::TYPE)?.vector()?;
        on_wave(move |wave| {
            wave.scalars[result] = wave.vectors[source][wave.active_lanes().next().unwrap_or(0)];
        })
    });
    t.add("v_readlane_b32", |text| {
        let result = text.operand(u32::TYPE)?.scalar()?;
        let source = text.operand(u32::TYPE)?.vector()?;
        let lane = text.operand(u32::TYPE)?.uniform()?;
        on_wave(move |wave| {
            wave.scalars[result] = wave.vectors[source][lane.read(wave) as usize % LANES];
        })
    });
    t.add("v_writelane_b32", |text| {
        let result = text.operand(u32::TYPE)?.vector()?;
        let source = text.operand(u32::TYPE)?.uniform()?;
        let lane = text.operand(u32::TYPE)?.uniform()?;
        on_wave(move |wave| {
            wave.vectors[result][lane.read(wave) as usize % LANES] = source.read(wave) as u32;
        })
    });
    // Each lane names another by a byte address, and gets its value, or 0 if it is not active.
    t.add("ds_bpermute_b32", |text| {
        let mut register = || text.operand(u32::TYPE)?.vector();
        let (result, addresses, source) = (register()?, register()?, register()?);
        let offset = text.number("offset")? as usize;
        on_wave(move |wave| {
            let values = wave.vectors[addresses].map(|address| {
                let lane = (address as usize + offset) / 4 % LANES;
                if wave.exec() >> lane & 1 == 1 { wave.vectors[source][lane] } else { 0 }
            });
            wave.set_vector(result, &values);
        })
    });
}

/// An instruction that changes only the wave, and cannot fail.
fn on_wave(action: impl Fn(&mut Wave) + Send + Sync + 'static) -> Parsed<Run> {
    Ok(Box::new(move |wave, _| {
        action(wave);
        Ok(())
    }))
}

/// An instruction whose outcome does not depend on its operands.
fn fixed(text: &mut Text, outcome: fn() -> Result<(), Stop>) -> Parsed<Run> {
    text.ignore_rest();
    Ok(Box::new(move |_, _| outcome()))
}

/// The operand counts words from the next instruction, as a signed 16-bit number.
fn branch(text: &mut Text, is_taken: fn(&Wave) -> bool) -> Parsed<Run> {
    let words = text.operand(i16::TYPE)?.uniform()?;
    on_wave(move |wave| {
        if is_taken(wave) {
            wave.pc = wave.pc.wrapping_add_signed(4 * i64::from(words.read(wave) as i16));
        }
    })
}

/// Gives the mask of active lanes as its result, and replaces it.
fn save_exec(text: &mut Text, formula: fn(u64, u64) -> u64) -> Parsed<Run> {
    let result = text.operand(u64::TYPE)?.scalar()?;
    let source = text.operand(u64::TYPE)?.uniform()?;
    on_wave(move |wave| {
        let (old, new) = (wave.exec(), formula(source.read(wave), wave.exec()));
        wave.set_scalar_pair(result, old);
        wave.set_scalar_pair(EXEC, new);
        wave.scc = new != 0;
    })
}
