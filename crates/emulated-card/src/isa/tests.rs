//! Instructions, given as text, on a wave whose `v0` holds each lane's number.

use std::sync::{Arc, LazyLock};

use super::memory::Memory;
use super::set::Table;
use super::vector::Workspace;
use super::wave::{EXEC, VCC, Wave};
use super::{Group, SCRATCH_BASE};
use crate::Stop;
use crate::pages::PageTable;

static TABLE: LazyLock<Table> = LazyLock::new(Table::new);

/// Runs lines that are separated by semicolons. The words 0 to 63 are at 0x1000, in two mappings.
fn try_run(program: &str) -> Result<Box<Wave>, Stop> {
    let (pages, words) = (Arc::<PageTable>::default(), Vec::from_iter(0..64));
    pages.map_words(0x1000, &words[..32]);
    pages.map_words(0x1080, &words[32..]);
    let mut group = Group { memory: Memory::new(pages), workspace: Workspace::EMPTY };
    group.memory.prepare(1024, 64, 16);
    let mut wave = Wave::new(0);
    wave.vectors[0] = std::array::from_fn(|lane| lane as u32);
    wave.set_scalar_pair(EXEC, u64::MAX);
    for line in program.split(';') {
        TABLE.build(line).map_err(Stop::Missing)?(&mut wave, &mut group)?;
    }
    Ok(wave)
}

fn run(program: &str) -> Box<Wave> {
    try_run(program).unwrap()
}

/// Expects each program to leave its value in lane 5 of `v1`.
#[track_caller]
fn expect_in_v1(cases: &[(&str, u32)]) {
    for &(program, wanted) in cases {
        let got = run(program).vectors[1][5];
        assert_eq!(got, wanted, "{program}: {got:#x}, not {wanted:#x}");
    }
}

#[test]
fn what_is_not_emulated_is_named() {
    for (line, part) in [
        (
            "v_mfma_f32_4x4x1f32 a[0:3], v0, v1, a[0:3]",
            "the instruction `v_mfma_f32_4x4x1f32 a[0:3]",
        ),
        ("v_add_f32_e64 v0, v1, v2 mul:2", "mul:2 in the instruction `v_add_f32_e64"),
        ("v_mul_u32_u24_e64 v0, v1, v2 clamp", "clamp in"),
        ("s_mov_b32 s0, ttmp1", "ttmp1 in"),
        ("v_mov_b32 v0, v1, v2", "v2 in"),
        ("v_add_u32 v0, v1", "so few operands in"),
        ("buffer_load_dword v1, off, s[0:3], 0", "a buffer other than scratch memory"),
    ] {
        let Err(Stop::Missing(message)) = try_run(line) else { panic!("{line} ran") };
        assert!(message.starts_with(part), "{message}");
    }
}

#[test]
fn integers() {
    expect_in_v1(&[
        ("v_subrev_u32_e32 v1, 7, v0", -2i32 as u32),
        ("v_lshlrev_b32_e32 v1, 33, v0", 10),
        ("v_mul_i32_i24_e32 v1, 0x1ffffff, v0", -5i32 as u32),
        ("v_mul_hi_i32 v1, -1, v0", u32::MAX),
        ("v_sub_u16_e32 v1, 4, v0", 0xffff),
        ("v_bfe_i32 v1, 0xb0, 4, 4", -5i32 as u32),
        ("v_bfe_u32 v1, -1, 4, 0", 0),
        ("v_alignbit_b32 v1, v0, 0xf0000000, 28", 0x5f),
        ("v_perm_b32 v1, 0x80aabbcc, v0, 0x0b0c0500", 0xff00_bb05),
        ("v_ffbh_i32_e32 v1, -1", u32::MAX),
        ("v_ffbh_i32_e32 v1, -16", 28),
        ("v_mbcnt_lo_u32_b32 v1, 0x55, 10", 13),
        ("v_mad_u64_u32 v[0:1], s[0:1], -1, v0, 5", 5),
    ]);
}

#[test]
fn floats() {
    let (nan, minus_zero) = ("0x7fc00000", 1 << 31);
    expect_in_v1(&[
        (&format!("v_min_f32_e32 v1, {nan}, 2.0"), 2f32.to_bits()),
        (&format!("v_max_f32_e32 v1, 2.0, {nan}"), 2f32.to_bits()),
        ("v_min_f32_e64 v1, 0, neg(0)", minus_zero),
        ("v_max_f32_e64 v1, neg(0), 0", 0),
        ("v_rndne_f32_e32 v1, 0x40200000", 2f32.to_bits()),
        ("v_cvt_u32_f32_e32 v1, -4.0", 0),
        ("v_cvt_i32_f32_e32 v1, 0x7f800000", i32::MAX as u32),
        ("v_ldexp_f32 v1, 1.0, 0xffffff6b", 1),
        ("v_mov_b32 v1, 4.0; v_fmac_f32_e32 v1, 2.0, 0.5", 5f32.to_bits()),
        ("v_cmp_class_f32 vcc, 0x7f800001, 1; v_cndmask_b32 v1, 0, 1, vcc", 1),
        ("v_cmp_class_f32 vcc, 0x7fc00000, 1; v_cndmask_b32 v1, 0, 1, vcc", 0),
        ("v_cmp_class_f64 vcc, -1.0, 8; v_cndmask_b32 v1, 0, 1, vcc", 1),
        ("v_cmp_nlt_f32 vcc, 0x7fc00000, 0; v_cndmask_b32 v1, 0, 1, vcc", 1),
    ]);
}

#[test]
fn modifiers() {
    let sdwa = "v_mov_b32 v1, -1; v_mov_b32 v2, 0x12f43456; v_add_u32_sdwa v1";
    let pairs = "v_mov_b32 v2, 1.0; v_mov_b32 v3, 4.0";
    expect_in_v1(&[
        ("v_mov_b32 v2, -2.0; v_mul_f32_e64 v1, -|v2|, 4.0", (-8f32).to_bits()),
        ("v_add_u32_e64 v1, v0, -2 clamp", u32::MAX),
        ("v_add_f32_e64 v1, 2.0, 2.0 clamp", 1f32.to_bits()),
        ("v_mov_b64 v[2:3], 2.0; v_add_f64 v[0:1], -v[2:3], 0", 0xc000_0000),
        (&format!("{sdwa}, v2, v0 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_2"), 0xf9),
        (&format!("{sdwa}, v0, sext(v2) src0_sel:DWORD src1_sel:BYTE_2"), -7i32 as u32),
        (&format!("{sdwa}, v2, v0 dst_sel:WORD_1 dst_unused:UNUSED_PAD"), 0x345b_0000),
        (&format!("{sdwa}, v2, v0 dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE"), 0xffff_5bff),
        (&format!("{pairs}; v_pk_add_f32 v[0:1], v[2:3], v[2:3] op_sel_hi:[1,0]"), 5f32.to_bits()),
        (&format!("{pairs}; v_pk_mul_f32 v[0:1], v[2:3], v[2:3] neg_hi:[0,1]"), (-16f32).to_bits()),
        ("v_mov_b32 v1, 9; v_pk_mov_b32 v[0:1], v[0:1], v[0:1] op_sel:[1,0]", 5),
    ]);
}

#[test]
fn inactive_lanes_keep_their_registers_and_give_no_flags() {
    let wave = run("v_cmp_gt_u32_e32 vcc, 40, v0; s_and_saveexec_b64 s[0:1], vcc; \
                    v_add_co_u32_e32 v1, vcc, -3, v0; v_addc_co_u32_e64 v2, s[2:3], 0, 0, vcc");
    assert_eq!((wave.scalar_pair(0), wave.exec(), wave.scc), (u64::MAX, (1 << 40) - 1, true));
    assert_eq!(wave.scalar_pair(VCC), (1 << 40) - 8);
    assert_eq!([2, 39, 40].map(|lane| wave.vectors[1][lane]), [u32::MAX, 36, 0]);
    assert_eq!([2, 3, 40].map(|lane| wave.vectors[2][lane]), [0, 1, 0]);

    let wave = run("v_cmpx_le_u32 vcc, 33, v0; v_readfirstlane_b32 s0, v0; \
                    v_mul_lo_u32 v1, v0, 8; ds_bpermute_b32 v2, v1, v0");
    assert_eq!((wave.scalars[0], wave.vectors[2][33], wave.vectors[2][50]), (33, 0, 36));
}

#[test]
fn scalars_and_their_condition_code() {
    for (program, wanted) in [
        ("s_add_u32 s2, -1, 1; s_addc_u32 s0, -1, 0", (0, true)),
        ("s_sub_u32 s2, 0, 1; s_subb_u32 s0, 5, 2", (2, false)),
        ("s_add_i32 s0, 0x7fffffff, 1", (1 << 31, true)),
        ("s_cmp_eq_u32 0, 0; s_mul_i32 s0, 0, 3", (0, true)),
        ("s_movk_i32 s0, 0xfffe; s_cmpk_lt_i32 s0, 0xffff", (0xffff_fffe, true)),
        ("s_movk_i32 s0, 0xfffe; s_cmpk_lt_u32 s0, 0xffff", (0xffff_fffe, false)),
        ("s_lshl_b32 s0, 2, 31", (0, false)),
        ("s_lshl_b64 s[0:1], 2, 31", (1 << 32, true)),
        ("s_bfe_i64 s[0:1], 0x80000000, 0x200000", (0xffff_ffff_8000_0000, true)),
        ("s_bitset1_b64 s[0:1], 40; s_bitset1_b32 s0, 1", (1 << 40 | 2, false)),
    ] {
        let wave = run(program);
        assert_eq!((wave.scalar_pair(0), wave.scc), wanted, "{program}");
    }
    assert_eq!(run("s_setpc_b64 64; s_cbranch_scc1 9; s_cbranch_scc0 65534").pc, 56);
}

#[test]
fn loads_stores_and_atomics() {
    let at = "s_mov_b64 s[0:1], 0x1000; v_lshlrev_b32 v2, 2, v0";
    let buffer = "s_mov_b32 s1, 0x80000000; s_movk_i32 s4, 0x100";
    expect_in_v1(&[
        (&format!("{at}; global_load_dword v1, v2, s[0:1] sc0 sc1"), 5),
        (&format!("{at}; s_load_dwordx4 s[4:7], s[0:1], 0x78; v_mov_b32 v1, s7"), 33),
        ("v_mov_b32 v2, 0x1082; global_load_dword v1, v[2:3], off offset:-4", 32 << 16),
        (
            &format!("{at}; global_atomic_add v3, v0, s[0:1]; global_load_dword v1, v3, s[0:1]"),
            2016,
        ),
        (&format!("{at}; global_atomic_add v1, v3, v0, s[0:1] glc"), 10),
        ("v_mov_b32 v3, 0x800000; ds_write_b8_d16_hi v0, v3; ds_read_i8 v1, v0", 0xffff_ff80),
        (
            &format!("{at}; ds_write2st64_b32 v2, v2, v0 offset1:2; ds_read_b32 v1, v2 offset:516"),
            6,
        ),
        ("ds_write_b32 v2, v0 offset:1024; v_mov_b32 v1, 9; ds_read_b32 v1, v2 offset:1024", 0),
        (
            "scratch_store_dword off, v0, off offset:4; v_mov_b32 v2, 4; scratch_load_dword v1, v2, off",
            5,
        ),
        (
            &format!(
                "{buffer}; buffer_store_dword v0, off, s[0:3], s4; \
                   v_mov_b64 v[2:3], src_private_base; flat_load_dword v1, v[2:3] offset:4"
            ),
            5,
        ),
    ]);
}

#[test]
fn memory_that_a_lane_does_not_have_faults_only_if_the_lane_is_active() {
    let past_the_end =
        "v_lshlrev_b32 v2, 2, v0; global_load_dwordx2 v[4:5], v[2:3], off offset:4096";
    assert_eq!(try_run(past_the_end).err(), Some(Stop::Fault(0x1100)));
    assert_eq!(run(&format!("s_bitset0_b64 exec, 63; {past_the_end}")).vectors[5][62], 63);
    let stack_overflow = try_run("scratch_load_dword v1, off, off offset:16");
    assert_eq!(stack_overflow.err(), Some(Stop::Fault(SCRATCH_BASE + 16)));
    assert_eq!(try_run("s_trap 2").err(), Some(Stop::Trap));
}

#[test]
fn sixteen_bit_floats() {
    // The halves of `v2` are 1.5 and, above it, -2.
    let with = |line: &str| {
        run(&format!("v_mov_b32 v2, 0xc0003e00; v_mov_b32 v1, -1; {line}")).vectors[1][5]
    };
    assert_eq!(with("v_sub_f16_e32 v1, 0.5, v2"), 0xbc00);
    assert_eq!(with("v_pk_mul_f16 v1, v2, 2.0 op_sel_hi:[1,0]"), 0xc400_4200);
    assert_eq!(with("v_pk_add_f16 v1, v2, v2 op_sel:[0,1] neg_hi:[0,1]"), 0x0000_b800);
    assert_eq!(
        with("v_fma_mix_f32 v1, -v2, v2, 1.0 op_sel:[0,1,0] op_sel_hi:[1,1,0]"),
        4f32.to_bits()
    );
    assert_eq!(with("v_fma_mixlo_f16 v1, 2.0, v2, 0 op_sel_hi:[0,1,0]"), 0xffff_4200);
}
