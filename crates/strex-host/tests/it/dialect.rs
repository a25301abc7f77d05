//! What compiled kernels compute.

use std::sync::LazyLock;

use half::{bf16, f16};
use strex_host::program::{Program, compile};
use strex_platform::{Argument, ErrorKind, Grid, Parameter, Result};

use crate::rig::Rig;

const SOURCE: &str = include_str!("dialect.inc");

fn load(wave_width: u32) -> Program {
    unsafe { Program::load(&compile(SOURCE, &[], wave_width).unwrap()) }.unwrap()
}

static PROGRAM: LazyLock<Program> = LazyLock::new(|| load(32));

fn run_in(program: &Program, name: &str, grid: Grid, mut out: Vec<i32>) -> Result<Vec<i32>> {
    unsafe { program.kernel(name)?.run(&grid, &[Argument::of(&out.as_mut_ptr()).value]) }?;
    Ok(out)
}

fn run(name: &str, grid: Grid, outputs: usize) -> Vec<i32> {
    run_in(&PROGRAM, name, grid, vec![0; outputs]).unwrap()
}

fn blocks(blocks: u32, threads: u32) -> Grid {
    Grid::new([blocks, 1, 1], [threads, 1, 1])
}

#[test]
fn every_thread_of_three_dimensions_runs_once() {
    assert_eq!(run("numbers", Grid::new([2, 3, 4], [5, 3, 2]), 720), Vec::from_iter(0..720));
}

#[test]
fn a_barrier_inside_a_device_function_orders_shared_memory() {
    for threads in [[1, 1, 1], [33, 1, 1], [5, 3, 7], [1, 64, 1], [32, 32, 1]] {
        let size = threads.iter().product::<u32>() as i32;
        let expected = (0..4).flat_map(|block| (block * size..(block + 1) * size).rev());
        let reversed = run("reverses", Grid::new([2, 1, 2], threads), 4 * size as usize);
        assert_eq!(reversed, Vec::from_iter(expected));
    }
}

#[test]
fn a_barrier_orders_writes_through_a_restricted_pointer() {
    assert_eq!(run("relays", blocks(1, 4), 4), [22; 4]);
}

#[test]
fn every_declaration_of_dynamic_shared_memory_is_the_same_array() {
    assert_eq!(run("sums_dynamically", blocks(2, 128).with_shared_bytes(512), 256), [8128; 256]);
}

#[test]
fn threads_that_have_returned_hold_up_no_barrier() {
    let expected = (0..200).map(|i| if i % 100 >= 50 && i % 2 == 0 { 3005 } else { 0 });
    assert_eq!(run("returns_early", blocks(2, 100), 200), Vec::from_iter(expected));
}

#[test]
fn shuffles_and_votes_follow_the_wave_width() {
    for (program, width) in [(&*PROGRAM, 32), (&load(64), 64)] {
        let expected = (0..128).flat_map(|t| {
            let has_70 = i32::from(t / width == 70 / width);
            let up = if t % 8 < 2 { t } else { t - 2 };
            let down = if t % width + 2 < width { t + 2 } else { t };
            [t / width * width + 3, up, down, t ^ 5, width, width / 4, has_70, 1 - has_70]
        });
        let rows = run_in(program, "shuffles", Grid::new([1; 3], [16, 8, 1]), vec![0; 1024]);
        assert_eq!(rows.unwrap(), Vec::from_iter(expected));
    }
}

#[test]
fn a_full_shuffle_waits_for_lanes_that_are_in_a_partial_one() {
    let expected = (0..64).map(|t| match t / 32 * 32 + 16 {
        upper if t < upper => (upper..upper + 16).sum::<i32>() + upper,
        _ => t - 16,
    });
    assert_eq!(run("diverges", blocks(1, 64), 64), Vec::from_iter(expected));
}

#[test]
fn atomics_hold_across_cores() {
    let (rig, mut out) = (Rig::new(), [0i32; 6]);
    let counts = rig.compile(SOURCE, "counts");
    rig.launch(counts, blocks(1001, 256), &[Argument::of(&out.as_mut_ptr())]);
    rig.synchronize().unwrap();
    assert_eq!(out, [256_256, 256_256f32.to_bits() as i32, 256_255, 256, 1, -1]);
}

#[test]
fn parameters_have_their_sizes_and_constness_and_need_no_alignment() {
    use Parameter::{ConstPointer, MutPointer, Value};
    let kernel = PROGRAM.kernel("takes").unwrap();
    assert_eq!(kernel.parameters(), [Value(1), Value(32), ConstPointer, MutPointer, Value(1)]);
    let offset = bytemuck::bytes_of(&[1f32, 2.0, 3.0, 4.0]);
    let affine = [&[0; 9][..], &1.5f64.to_ne_bytes(), offset].concat();
    let (input, mut out) = (2f32, 0u128);
    let (input, output) = (&raw const input, &raw mut out);
    let affine = Argument::new(affine[1..].as_ptr().cast(), 32);
    let values = [
        Argument::of(&-7i8),
        affine,
        Argument::of(&input),
        Argument::of(&output),
        Argument::of(&true),
    ]
    .map(|argument| argument.value);
    unsafe { kernel.run(&blocks(1, 1), &values) }.unwrap();
    assert_eq!(bytemuck::cast::<_, [f32; 4]>(out), [4.0, 4.0, -7.0, 20.0]);
}

#[test]
fn math_follows_cuda_and_is_never_contracted() {
    assert_eq!(run("does_math", blocks(1, 1), 1), [1]);
}

#[test]
fn half_precision_conversions_match_the_half_crate() {
    // Steps of this size meet every exponent, with exact values, ties and their neighbours.
    let input = |i: u32| f32::from_bits((i << 16) + ((i % 16) << 12) + i % 3 / 2);
    let rows = (0..1 << 16).flat_map(|i| [input(i).to_bits() as i32, 0, 0, 0]).collect();
    let rows = run_in(&PROGRAM, "narrows", blocks(256, 256), rows).unwrap();
    for (i, row) in (0..).zip(rows.chunks(4)) {
        let same =
            |a: f32, b: f32| assert!(a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan(), "{i}");
        same(f16::from_bits(row[0] as u16).into(), f16::from_f32(input(i)).into());
        same(bf16::from_bits(row[1] as u16).into(), bf16::from_f32(input(i)).into());
        same(f32::from_bits(row[2] as u32), f16::from_bits(i as u16).into());
    }
}

#[test]
fn a_trap_or_a_failed_assertion_names_its_thread_and_leaves_the_program_usable() {
    let error = run_in(&PROGRAM, "traps", blocks(2, 64), vec![0; 128]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceLost);
    let message = "kernel `traps` faulted: thread (6, 0, 0) of block (1, 0, 0) trapped";
    assert_eq!(error.to_string(), message);
    let error = run_in(&PROGRAM, "asserts", blocks(1, 2), vec![0, 1]).unwrap_err().to_string();
    let ending = format!("assertion out[global()] == 0 at line {}", SOURCE.lines().count());
    assert!(error.contains("thread (1, 0, 0)") && error.ends_with(&ending), "{error}");
    assert_eq!(run("reverses", blocks(1, 2), 2), [1, 0]);
}

#[test]
fn an_unknown_name_lists_the_kernels() {
    let error = PROGRAM.kernel("ghost").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains(r#"["numbers", "reverses", "#), "{error}");
}
