use strex_test::{Architecture, Family, Tolerance, assert_close};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

fn close(tolerance: &Tolerance, actual: f64, expected: f64) -> bool {
    tolerance.check(&[actual], &[expected], &Architecture::Unknown).is_ok()
}

#[test]
fn the_bound_is_absolute_plus_relative_to_the_expected_value() {
    let tolerance = Tolerance::new(1.0, 0.5);
    assert!(close(&tolerance, -13.0, -8.0) && close(&tolerance, -3.0, -8.0));
    assert!(!close(&tolerance, -13.1, -8.0) && !close(&tolerance, -8.0, -3.0));
    assert!(close(&Tolerance::new(0.0, 0.0), -0.0, 0.0));
}

#[test]
fn a_family_has_its_own_tolerance() {
    let tolerance =
        Tolerance::new(1e-6, 0.0).on(Family::Gfx11, 1e-3, 0.0).on(Family::Gfx12, 1e-3, 0.0);
    let passes = |name: &str| tolerance.check(&[1.0001], &[1.0], &name.parse().unwrap()).is_ok();
    assert!(["gfx1100", "gfx1151", "gfx11-generic", "gfx1201"].into_iter().all(passes));
    assert!(!["gfx1030", "gfx90a:xnack-", "11.0", "12.0"].into_iter().any(passes));
}

#[test]
fn nan_and_infinities_ignore_the_tolerance() {
    let loose = Tolerance::new(f64::MAX, f64::MAX);
    assert!(close(&loose, INFINITY, INFINITY) && close(&loose, -INFINITY, -INFINITY));
    assert!(!close(&loose, NAN, NAN));
    let loose = loose.nan_equals_nan();
    assert!(close(&loose, NAN, -NAN));
    for (a, b) in [(INFINITY, -INFINITY), (f64::MAX, INFINITY), (NAN, 0.0), (NAN, INFINITY)] {
        assert!(!close(&loose, a, b) && !close(&loose, b, a), "{a}, {b}");
    }
}

#[test]
fn a_failure_says_how_many_differ_how_much_where_and_on_what() {
    let actual = [1.0, 1010.0, f32::NAN, 0.3, f32::INFINITY, 50_020.0];
    let expected = [1.0, 1000.0, 2.0, 0.1, 3.0, 50_000.0];
    let radeon = "gfx1100".parse().unwrap();
    let mismatch = Tolerance::new(1e-6, 1e-3).check(&actual, &expected, &radeon).unwrap_err();
    let report = "\
4 of 6 elements differ on gfx1100 (gfx11), beyond a tolerance of 1e-6 absolute + 1e-3 relative
  largest absolute difference: 1.000e1 at index 1: 1010.0, expected 1000.0
  largest relative difference: 2.000e0 at index 3: 0.3, expected 0.1
  NaN or infinite: 2, the first at index 2: NaN, expected 2.0";
    assert_eq!(mismatch.to_string(), report);
}

#[test]
#[should_panic(expected = "1 elements on 9.0 (hopper), but 2 expected")]
fn different_lengths_fail() {
    assert_close(&[1.0], &[1.0, 2.0], &Tolerance::new(1.0, 1.0), &Architecture::cuda(9, 0));
}

#[test]
#[should_panic(expected = "a tolerance must be finite and not negative")]
fn a_tolerance_of_nan_is_refused() {
    Tolerance::new(NAN, 0.0);
}
