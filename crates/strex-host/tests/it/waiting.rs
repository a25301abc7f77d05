//! Threads that wait for each other, and f16, in each way that a source can be built.

use std::sync::LazyLock;

use half::f16;
use strex_host::program::{Program, compile};
use strex_platform::{Argument, Grid, Result};

use crate::rig::Rig;

const SOURCE: &str = include_str!("waiting.inc");

static BUILDS: LazyLock<[(&str, Program); 3]> = LazyLock::new(|| {
    let device = Rig::new().device.clone();
    let for_device = |options| device.compiler().unwrap().compile(SOURCE, options);
    [("portable", compile(SOURCE, &[], 32)), ("best", for_device(&[])), ("-g", for_device(&["-g"]))]
        .map(|(build, image)| (build, unsafe { Program::load(&image.unwrap()) }.unwrap()))
});

/// Six blocks, each of two whole waves and a part of one.
const GRID: Grid = Grid::new([3, 2, 1], [5, 7, 2]);
const THREADS: usize = 70;
const ALL: usize = 6 * THREADS;

fn run(program: &Program, name: &str, grid: Grid, input: &[u32]) -> Result<Vec<u32>> {
    let mut out = input.to_vec();
    unsafe { program.kernel(name)?.run(&grid, &[Argument::of(&out.as_mut_ptr()).value]) }?;
    Ok(out)
}

#[track_caller]
fn assert_gives(name: &str, grid: Grid, input: &[u32], expected: &[u32]) {
    for (build, program) in &*BUILDS {
        let out = run(program, name, grid, input).unwrap();
        let wrong = (0..out.len()).find(|&i| out[i] != expected[i]);
        let wrong = wrong.map(|i| (i, input[i], out[i], expected[i]));
        assert_eq!(wrong, None, "{name}, {build}: the index, input, output and expected output");
    }
}

#[track_caller]
fn assert_faults(name: &str, input: &[u32], text: &str) {
    for (build, program) in &*BUILDS {
        let error = run(program, name, GRID, input).unwrap_err().to_string();
        assert!(error.contains(text), "{build}: {error}");
    }
}

#[test]
fn a_thread_keeps_its_variables_and_indices_while_others_run() {
    let seeds = Vec::from_iter(0..ALL as u32);
    let expected = run(&BUILDS[0].1, "churns_alone", GRID, &seeds).unwrap();
    assert_gives("churns_inline", GRID, &seeds, &expected);
    assert_gives("churns_in_a_call", GRID, &seeds, &expected);
}

#[test]
fn an_aligned_frame_that_grows_lasts_through_a_barrier() {
    assert_gives("allocates", GRID, &[0; ALL], &Vec::from_iter((0..ALL as u32).map(|i| 2 * i)));
}

#[test]
fn a_shared_scalar_is_read_again_after_a_barrier_in_a_call() {
    let last_threads = Vec::from_iter((0..ALL).map(|i| ((i / THREADS + 1) * THREADS - 1) as u32));
    assert_gives("passes_a_scalar", GRID, &[0; ALL], &last_threads);
}

#[test]
fn any_threads_of_any_block_may_return_early() {
    let attendance = |stays: &[u32], group: usize| {
        let groups = stays.chunks(THREADS).flat_map(|block| block.chunks(group));
        let sum = |group: &[u32], own: u32| group.iter().map(|&other| other.min(own)).sum::<u32>();
        Vec::from_iter(groups.flat_map(|group| group.iter().map(move |&own| sum(group, own))))
    };
    for seed in 0..200 {
        let (mut random, mut stays) = (fastrand::Rng::with_seed(seed), Vec::new());
        // In a block no thread waits, or a few do, or most.
        while stays.len() < ALL {
            let percent = [0, 3, 50, 100][random.usize(..4)];
            let mut stay = || u32::from(random.u32(..100) < percent) * random.u32(1..5);
            stays.extend((0..THREADS).map(|_| stay()));
        }
        assert_gives("attends", GRID, &stays, &attendance(&stays, THREADS));
        assert_gives("attends_from_a_row", GRID, &stays, &attendance(&stays, THREADS));
        assert_gives("attends_in_waves", GRID, &stays, &attendance(&stays, 32));
    }
}

#[test]
fn threads_at_different_barriers_go_on_together() {
    let voters = Vec::from_iter((0..ALL).map(|i| [0, 46, 46][i % THREADS % 3]));
    assert_gives("waits_in_two_places", GRID, &[0; ALL], &voters);
}

#[test]
fn lanes_that_wait_for_each_other_with_different_masks_fault() {
    assert_faults("disagrees", &[], "disagree about the mask");
}

#[test]
fn an_assertion_between_barriers_names_its_thread() {
    let mut fails = [0; ALL];
    fails[4 * THREADS + 48] = 1;
    assert_faults("asserts_late", &fails, "thread (3, 2, 1) of block (1, 1, 0) failed");
    assert_gives("asserts_late", GRID, &[0; ALL], &[0; ALL]);
}

#[test]
fn every_way_to_convert_f16_gives_the_same_bits() {
    // A NaN keeps its sign and payload as it widens, even if it signals. It narrows to CUDA's NaN.
    let widen = |bits: u32| match f16::from_bits(bits as u16) {
        nan if nan.is_nan() => (bits & 0x8000) << 16 | 0x7f80_0000 | (bits & 0x3ff) << 13,
        number => number.to_f32().to_bits(),
    };
    let narrow = |bits| match f32::from_bits(bits) {
        nan if nan.is_nan() => 0x7fff,
        number => u32::from(f16::from_f32(number).to_bits()),
    };
    // Each f16, the tie between it and the next, and the floats on both sides of that tie.
    let (mut input, mut expected) = (Vec::new(), Vec::new());
    for bits in 0..1 << 16 {
        let size = |bits| f32::from_bits(widen(bits & 0x7fff)).min(65536.0);
        let tie = ((size(bits) + size(bits + 1)) / 2.0).to_bits() | (bits & 0x8000) << 16;
        for float in [widen(bits), tie - 1, tie, tie + 1] {
            input.extend([float, bits]);
            expected.extend([narrow(float), widen(bits)]);
        }
    }
    for name in ["converts_in_a_row", "converts_after_a_barrier"] {
        assert_gives(name, Grid::new([1024, 1, 1], [256, 1, 1]), &input, &expected);
    }
}
