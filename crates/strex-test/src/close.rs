//! Comparing floating-point results, with a tolerance for each family of architectures.

use std::fmt;

use strex_desc::{Architecture, Family};

/// How far a result may be from what is expected.
///
/// Two finite elements are close if `|actual - expected| <= absolute + relative * |expected|`. An
/// infinity is close only to the same infinity, whatever the tolerance. NaN is close to nothing,
/// unless [`nan_equals_nan`](Self::nan_equals_nan) is set.
///
/// # Examples
///
/// Allow one generation of AMD cards a larger error than the others:
///
/// ```
/// use strex_test::{Architecture, Family, Tolerance};
///
/// let tolerance = Tolerance::new(1e-6, 1e-6).on(Family::Gfx11, 1e-3, 1e-3);
/// let (actual, expected) = ([0.5004f32], [0.5f32]);
/// assert!(tolerance.check(&actual, &expected, &"gfx1100".parse()?).is_ok());
/// assert!(tolerance.check(&actual, &expected, &Architecture::cuda(9, 0)).is_err());
/// # Ok::<(), strex::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Tolerance {
    bounds: Bounds,
    families: Vec<(Family, Bounds)>,
    nan_equals_nan: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Bounds {
    absolute: f64,
    relative: f64,
}

impl Bounds {
    #[track_caller]
    fn new(absolute: f64, relative: f64) -> Self {
        assert!(
            [absolute, relative].iter().all(|bound| bound.is_finite() && *bound >= 0.0),
            "a tolerance must be finite and not negative: absolute {absolute}, relative {relative}"
        );
        Self { absolute, relative }
    }
}

impl Tolerance {
    /// The same tolerance on every architecture. Panics if a bound is negative or not finite.
    #[track_caller]
    pub fn new(absolute: f64, relative: f64) -> Self {
        let bounds = Bounds::new(absolute, relative);
        Self { bounds, families: Vec::new(), nan_equals_nan: false }
    }

    /// Uses other bounds on one family. Panics if a bound is negative or not finite.
    #[must_use]
    #[track_caller]
    pub fn on(mut self, family: Family, absolute: f64, relative: f64) -> Self {
        self.families.retain(|(other, _)| *other != family);
        self.families.push((family, Bounds::new(absolute, relative)));
        self
    }

    /// Accepts NaN where NaN is expected.
    #[must_use]
    pub fn nan_equals_nan(mut self) -> Self {
        self.nan_equals_nan = true;
        self
    }

    /// Compares results that were computed on `architecture`. [`assert_close`] panics instead.
    ///
    /// # Errors
    ///
    /// A [`Mismatch`] if the lengths differ, or any element is not close.
    pub fn check<A, E>(
        &self,
        actual: &[A],
        expected: &[E],
        architecture: &Architecture,
    ) -> Result<(), Mismatch>
    where
        A: Copy + Into<f64>,
        E: Copy + Into<f64>,
    {
        let family = architecture.family();
        let special = self.families.iter().find(|(other, _)| Some(*other) == family);
        let Bounds { absolute, relative } = special.map_or(self.bounds, |&(_, bounds)| bounds);
        let place = match family {
            _ if *architecture == Architecture::Unknown => "an unknown architecture".to_owned(),
            Some(family) => format!("{architecture} ({family})"),
            None => architecture.to_string(),
        };
        let total = expected.len();
        if actual.len() != total {
            let found = actual.len();
            return Err(Mismatch(format!("{found} elements on {place}, but {total} expected")));
        }

        let mut failures = Failures::default();
        for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let pair = Pair { index, actual: actual.into(), expected: expected.into() };
            let close = if pair.is_finite() {
                pair.absolute() <= absolute + relative * pair.expected.abs()
            } else {
                let both_nan = pair.actual.is_nan() && pair.expected.is_nan();
                pair.actual == pair.expected || (both_nan && self.nan_equals_nan)
            };
            if !close {
                failures.add(pair);
            }
        }
        match failures.count {
            0 => Ok(()),
            count => Err(Mismatch(format!(
                "{count} of {total} elements differ on {place}, beyond a tolerance of \
                 {absolute:e} absolute + {relative:e} relative{failures}"
            ))),
        }
    }
}

/// Asserts that `actual`, which was computed on `architecture`, is within `tolerance` of
/// `expected`. The elements may be of any types that convert to `f64`, such as `half::f16`.
///
/// # Panics
///
/// With the report of a [`Mismatch`].
#[track_caller]
pub fn assert_close<A, E>(
    actual: &[A],
    expected: &[E],
    tolerance: &Tolerance,
    architecture: &Architecture,
) where
    A: Copy + Into<f64>,
    E: Copy + Into<f64>,
{
    if let Err(mismatch) = tolerance.check(actual, expected, architecture) {
        panic!("{mismatch}");
    }
}

/// A failed comparison.
///
/// It prints how many elements differ, the architecture and the tolerance. Among those elements, it
/// shows the largest absolute difference, the largest relative one and the first that is NaN or
/// infinite, each with its index and values.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(String);

/// The report as it is, so that it stays readable when a test returns it.
impl fmt::Debug for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy)]
struct Pair {
    index: usize,
    actual: f64,
    expected: f64,
}

impl Pair {
    fn is_finite(self) -> bool {
        self.actual.is_finite() && self.expected.is_finite()
    }

    fn absolute(self) -> f64 {
        (self.actual - self.expected).abs()
    }

    fn relative(self) -> f64 {
        self.absolute() / self.expected.abs()
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A widened `f32` prints as it was written, not with 17 digits.
        let show = |value: f64| match value as f32 {
            narrow if f64::from(narrow) == value => format!("{narrow:?}"),
            _ => format!("{value:?}"),
        };
        let (actual, expected) = (show(self.actual), show(self.expected));
        write!(f, "at index {}: {actual}, expected {expected}", self.index)
    }
}

/// The elements that are not close. Those that are not finite are kept apart, so that one NaN does
/// not hide the size of the other differences.
#[derive(Default)]
struct Failures {
    count: usize,
    absolute: Option<Pair>,
    relative: Option<Pair>,
    not_finite: Option<(usize, Pair)>,
}

impl Failures {
    fn add(&mut self, pair: Pair) {
        self.count += 1;
        if !pair.is_finite() {
            self.not_finite.get_or_insert((0, pair)).0 += 1;
            return;
        }
        if self.absolute.is_none_or(|worst| pair.absolute() > worst.absolute()) {
            self.absolute = Some(pair);
        }
        if self.relative.is_none_or(|worst| pair.relative() > worst.relative()) {
            self.relative = Some(pair);
        }
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(pair) = self.absolute {
            write!(f, "\n  largest absolute difference: {:.3e} {pair}", pair.absolute())?;
        }
        if let Some(pair) = self.relative {
            write!(f, "\n  largest relative difference: {:.3e} {pair}", pair.relative())?;
        }
        if let Some((count, pair)) = self.not_finite {
            write!(f, "\n  NaN or infinite: {count}, the first {pair}")?;
        }
        Ok(())
    }
}
