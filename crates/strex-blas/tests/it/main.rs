//! Products on the CPU and the simulator. `standin-kit` has those of the vendors' engines.

mod random;

use strex::sim::{Call, Card, Schedule, Sim};
use strex::{Device, ErrorKind, Result};
use strex_blas::{Blas, Gemm, f16};

fn on_the_cpu() -> Blas {
    Blas::new(&Device::open(strex::host::new_platform(), 0).unwrap().stream()).unwrap()
}

fn simulated() -> (Sim, Blas) {
    let sim = Sim::builder().card(Card::h100()).card(Card::h100()).schedule(Schedule::Late).build();
    let blas = Blas::new(&Device::open(sim.platform(), 0).unwrap().stream()).unwrap();
    (sim, blas)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn random_products_match_the_reference_on_the_cpu() {
    random::compare_small(&on_the_cpu(), 0..900);
}

#[test]
fn random_products_match_the_reference_on_the_simulator() {
    let (sim, blas) = simulated();
    random::compare_small(&blas, 900..1200);
    sim.assert_clean();
}

#[test]
fn random_products_match_the_reference_without_a_library() -> Result<()> {
    random::compare_small(&Blas::without_library(on_the_cpu().stream())?, 1200..1800);
    Ok(())
}

#[test]
fn thin_products_that_span_several_tiles_and_chunks_match_the_reference() {
    let blas = on_the_cpu();
    for seed in 0..12 {
        for sizes in [[1, 1, 70, 1100], [2, 2, 1100, 9], [1, 1100, 1, 30]] {
            random::compare_sized(&blas, seed, sizes);
        }
    }
}

#[test]
fn general_products_that_span_several_tiles_and_squares_match_the_reference() {
    let blas = on_the_cpu();
    for seed in 0..6 {
        for sizes in [[1, 270, 9, 9], [1, 9, 270, 9], [2, 9, 10, 530]] {
            random::compare_sized(&blas, seed, sizes);
        }
    }
    // Enough work for two threads.
    (0..2).for_each(|seed| random::compare_sized(&blas, seed, [1, 150, 131, 107]));
}

#[test]
fn a_batch_with_more_tiles_than_a_launch_has_blocks_is_all_computed() {
    random::compare_sized(&on_the_cpu(), 0, [66_000, 1, 1, 1]);
}

#[test]
fn by_default_matrices_are_packed_one_after_another() -> Result<()> {
    let blas = on_the_cpu();
    let stream = blas.stream();
    let (a, b) = (stream.upload(&[1.0f64, 2.0, 3.0, 4.0])?, stream.upload(&[10.0, 100.0])?);
    let mut c = stream.alloc::<f64>(4)?;
    blas.gemm(Gemm::new(2, 1, 1).transpose_a().with_batch(2), &a, &b, &mut c)?;
    assert_eq!(stream.download(&c)?, [10.0, 20.0, 300.0, 400.0]);
    Ok(())
}

#[test]
fn infinities_and_the_smallest_numbers_survive_widening() -> Result<()> {
    let blas = on_the_cpu();
    let stream = blas.stream();
    let row = [f16::INFINITY, f16::NEG_INFINITY, f16::MIN_POSITIVE_SUBNORMAL, f16::MAX].repeat(5);
    for m in [1, 9] {
        let (ones, b) = (stream.upload(&vec![f16::ONE; m])?, stream.upload(&row)?);
        let mut c = stream.alloc::<f16>(m * row.len())?;
        blas.gemm(Gemm::new(m, row.len(), 1), &ones, &b, &mut c)?;
        assert_eq!(stream.download(&c)?, row.repeat(m));
    }
    Ok(())
}

#[test]
fn a_product_that_does_not_fit_is_refused_with_its_cause_and_queues_nothing() -> Result<()> {
    let (sim, blas) = simulated();
    let (x, mut c) = (blas.stream().zeros::<f32>(12)?, blas.stream().zeros::<f32>(12)?);
    let pair = Gemm::new(2, 2, 2).with_batch(2);
    for (gemm, cause) in [
        (Gemm::new(4, 1, 4), "multiplying 4×4 by 4×1: `a` needs 16 elements, but has 12"),
        (Gemm::new(1, 13, 1), "`b` needs 13 elements"),
        (Gemm::new(4, 4, 1), "`c` needs 16 elements"),
        (pair.with_batch(4), "multiplying 4 × (2×2 by 2×2): `a` needs 16"),
        (pair.with_batch_strides(4, usize::MAX, 4), "`b` needs 18446744073709551619"),
        (pair.with_leading_dimensions(2, 2, 1), "of `c` is 1, but its rows have 2"),
        (Gemm::new(3, 2, 2).transpose_a().with_leading_dimensions(2, 2, 2), "of `a` is 2"),
        (pair.with_batch_strides(4, 4, 0), "neither one after another nor side by side"),
        (pair.with_batch_strides(4, 4, 3), "neither one after another"),
        (pair.with_leading_dimensions(2, 2, 3).with_batch_strides(4, 4, 2), "neither one"),
        (Gemm::new(usize::MAX, usize::MAX, 0), "at most 2147483647"),
    ] {
        assert_refused(blas.gemm(gemm, &x, &x, &mut c), cause);
    }
    assert_eq!(sim.count(Call::Launch), 0);
    Ok(())
}

#[test]
fn the_output_may_share_a_buffer_with_an_input_but_no_element() -> Result<()> {
    let blas = on_the_cpu();
    let (x, one) = (blas.stream().upload(&[2.0f32, 3.0, 0.0])?, Gemm::new(1, 1, 1));
    let from = |start| x.shared_mut().view_mut(start..);
    assert_refused(blas.gemm(one, &x, x.view(1..)?, from(0)?), "`c` overlaps `a`");
    assert_refused(blas.gemm(one, &x, x.view(1..)?, from(1)?), "`c` overlaps `b`");
    blas.gemm(one, &x, x.view(1..)?, from(2)?)?;
    assert_eq!(blas.stream().download(&x)?, [2.0, 3.0, 6.0]);
    Ok(())
}

#[test]
fn another_cards_buffer_and_a_start_inside_a_capture_are_refused() -> Result<()> {
    let (sim, blas) = simulated();
    let stream = blas.stream();
    let (far, mut c) =
        (Device::open(sim.platform(), 1)?.stream().zeros::<f32>(1)?, stream.zeros::<f32>(1)?);
    assert_refused(blas.gemm(Gemm::new(1, 1, 1), &far, &far, &mut c), "copy it first");
    assert_refused(stream.capture(|| Blas::new(stream)), "inside a capture");
    Ok(())
}

#[test]
fn the_simulator_names_a_product_and_sees_its_races() -> Result<()> {
    let sim = Sim::builder().schedule(Schedule::Late).poison_on_violation(false).build();
    let device = Device::open(sim.platform(), 0)?;
    let (blas, other) = (Blas::new(&device.stream())?, device.new_stream()?);
    let mut c = blas.stream().alloc::<f32>(1)?;
    let x = other.upload(&[f16::ONE])?;
    sim.drop_wait(0);
    blas.gemm(Gemm::new(1, 1, 1), &x, &x, &mut c)?;
    let race = sim.violations()[0].to_string();
    assert!(race.contains("race: kernel `gemm_f16_f32`"), "{race}");
    Ok(())
}
