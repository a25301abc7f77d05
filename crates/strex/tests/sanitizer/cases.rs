//! Runs each kernel of `bugs.cu` and `correct.cu`.
//!
//! A comment before a kernel gives `BLOCKS x THREADS + SHARED_BYTES`, the check that finds its bug,
//! and after a colon, a part of the message. The lines that end in `// here` and `// there` are the
//! places that the message names, in that order.
//!
//! Each buffer has 256 elements: `x` counts from 0, `y` and `zeros` hold zeros, and `fresh` is unwritten.

use strex::sim::Card;
use strex::{Checks, Device, ErrorKind, Finding, Grid, Result};

use crate::{host, simulated};

const BUGS: &str = include_str!("bugs.cu");
const CORRECT: &str = include_str!("correct.cu");

struct Case {
    source: &'static str,
    kernel: &'static str,
    grid: Grid,
    check: &'static str,
    expected: &'static str,
    places: Vec<usize>,
}

fn cases(source: &'static str) -> Vec<Case> {
    let lines = Vec::from_iter(source.lines());
    let is_heading = |&index: &usize| {
        lines[index].strip_prefix("// ").is_some_and(|text| text.starts_with(char::is_numeric))
    };
    let case = |start: usize| {
        let (setup, expected) = lines[start][3..].split_once(": ").unwrap();
        let (shape, check) = setup.split_once(", ").unwrap_or((setup, ""));
        let mut numbers = shape.split([' ', 'x', '+']).filter_map(|word| word.parse().ok());
        let [blocks, threads, shared] = [(); 3].map(|()| numbers.next().unwrap_or(0));
        let head = lines[start + 1].split("(const float*").next().unwrap().split(") {").next();
        let end = (start + 1..lines.len())
            .find(|&i| !lines[i].starts_with(' ') && !lines[i].ends_with('{'));
        let marked = |mark| (start..=end.unwrap()).find(|&index| lines[index].ends_with(mark));
        Case {
            source,
            kernel: head.unwrap().rsplit([' ', '(']).next().unwrap(),
            grid: Grid::new([blocks, 1, 1], [threads, 1, 1]).with_shared_bytes(shared),
            check,
            expected,
            places: ["// here", "// there"].into_iter().filter_map(marked).map(|i| i + 1).collect(),
        }
    };
    let cases = Vec::from_iter((0..lines.len()).filter(is_heading).map(case));
    assert_eq!(
        cases.len(),
        source.matches("\nKERNEL(").count() + source.matches("\nextern \"C\"").count()
    );
    cases
}

impl Case {
    /// Gives the sum of `y`.
    fn run(&self, device: &Device) -> Result<f32> {
        let (stream, kernel) = (device.stream(), device.compile(self.source)?.kernel(self.kernel)?);
        let x = stream.upload(&Vec::from_iter((0..256u16).map(f32::from)))?;
        let mut y = device.with_label("output", || stream.zeros::<f32>(256))?;
        let (mut zeros, mut fresh) = (stream.zeros::<u32>(256)?, stream.alloc::<f32>(256)?);
        // SAFETY: the kernel is correct, or the sanitizer stops it.
        unsafe { stream.launch(&kernel, self.grid, (&x, &mut y, &mut zeros, &mut fresh)) }?;
        Ok(stream.download(&y)?.iter().sum())
    }

    fn is_met_by(&self, outcome: &Result<f32>) -> bool {
        let error = match outcome {
            Ok(sum) => return self.check.is_empty() && sum.to_string() == self.expected,
            Err(error) => error,
        };
        let Some(finding) = error.detail::<Finding>() else { return false };
        let message = finding.to_string();
        let places = message.lines().next().unwrap().split("kernel.cu:").skip(1);
        let places = places.map(|rest| rest.split(',').next().unwrap().parse::<usize>().unwrap());
        error.kind() == ErrorKind::DeviceLost
            && finding.check().to_string() == self.check
            && message.contains(&format!("kernel `{}`: at kernel.cu:", self.kernel))
            && message.contains(self.expected)
            && Vec::from_iter(places).starts_with(&self.places)
    }
}

fn assert_all(source: &'static str, open: impl Fn() -> Device) {
    let failure = |case: Case| {
        let outcome = case.run(&open());
        (!case.is_met_by(&outcome))
            .then(|| format!("{} {:?}: {outcome:?}\n", case.kernel, case.places))
    };
    let failures = String::from_iter(cases(source).into_iter().filter_map(failure));
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn each_bug_is_found_and_named() {
    assert_all(BUGS, || host(true));
    assert_all(BUGS, || simulated(Card::h100()));
    assert_all(BUGS, || simulated(Card::mi300x()));
}

#[test]
fn correct_kernels_run_clean() {
    assert_all(CORRECT, || host(true));
    assert_all(CORRECT, || simulated(Card::h100()));
    assert_all(CORRECT, || simulated(Card::mi300x()));
}

#[test]
fn a_check_that_is_off_finds_nothing() {
    // Without the bounds check, those kernels would corrupt memory.
    for case in cases(BUGS).iter().filter(|case| case.check != "bounds") {
        let checks: Checks = format!("no-{}", case.check).parse().unwrap();
        if let Err(error) = case.run(&host(checks)) {
            let check = error.detail::<Finding>().map(|finding| finding.check().to_string());
            assert_ne!(check.as_deref(), Some(case.check), "{error}");
        }
    }
}
