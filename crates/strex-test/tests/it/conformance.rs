//! The conformance suite passes on the host and on the simulator.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use strex::sim::{Call, Card, Schedule, Sim};
use strex::{MemoryKind, Platform};
use strex_test::conformance::{Outcome, Suite};

/// Runs the suite, and expects every check to pass but those.
fn assert_skips_only(suite: &Suite, skips: &[&str]) {
    let others: Vec<_> = suite.run_all().filter(|check| check.1 != Outcome::Passed).collect();
    let all_skipped = others.iter().all(|check| matches!(check.1, Outcome::Skipped(_)));
    let names: Vec<_> = others.iter().map(|check| check.0).collect();
    assert!(all_skipped && names == skips, "{others:#?}");
}

fn named(part: &str) -> Vec<&'static str> {
    Suite::names().filter(|name| name.contains(part)).collect()
}

fn simulate(cards: [Card; 2], schedule: Schedule, ordinal: usize, skips: &[&str]) {
    let [first, second] = cards;
    let sim = Sim::builder().card(first).card(second).schedule(schedule).seed(7).build();
    assert_skips_only(&Suite::new(sim.platform(), ordinal), skips);
    sim.assert_clean();
}

#[cfg(feature = "host")]
#[test]
fn the_host_passes_all_that_needs_no_second_card() {
    let suite = Suite::new(strex::host::new_platform(), 0);
    assert_skips_only(&suite, &named("between-cards"));
}

#[test]
fn h100s_pass_when_work_runs_late() {
    simulate([Card::h100(), Card::h100()], Schedule::Late, 0, &[]);
}

#[test]
fn mi300xs_pass_when_work_runs_at_random() {
    simulate([Card::mi300x(), Card::mi300x()], Schedule::Random, 1, &[]);
}

#[test]
fn a_card_with_no_link_to_the_other_passes_when_work_runs_at_once() {
    simulate([Card::h100(), Card::rx7900xtx()], Schedule::Eager, 1, &named("shared-between-cards"));
}

#[test]
fn a_small_card_with_no_pages_skips_their_checks() {
    let small = Card::t4().with_memory(1 << 30).with_multiprocessors(2).without_pages();
    simulate([Card::h100(), small], Schedule::Late, 1, &named("pages"));
}

#[test]
fn each_check_has_a_name_of_its_own() {
    assert_eq!(Suite::names().collect::<HashSet<_>>().len(), Suite::names().count());
    assert_eq!(Suite::new(Sim::builder().build().platform(), 0).run("copy"), None);
}

#[test]
fn the_kind_of_memory_that_is_asked_for_reaches_the_checks() {
    for (kind, maps) in [(MemoryKind::Regions, false), (MemoryKind::Pages, true)] {
        let sim = Sim::builder().build();
        let outcome = Suite::new(sim.platform(), 0).with_memory_kind(kind).run("copy/fills");
        assert_eq!(outcome, Some(Outcome::Passed));
        assert_eq!((sim.count(Call::Map) > 0, sim.count(Call::Allocate) > 0), (maps, !maps));
    }
}

#[test]
fn a_check_that_hangs_fails_at_its_time_limit() {
    /// A platform whose devices never open.
    #[derive(Debug)]
    struct Stuck(Arc<dyn Platform>);

    // SAFETY: it hands out no executor.
    unsafe impl Platform for Stuck {
        fn name(&self) -> &str {
            self.0.name()
        }

        fn device_count(&self) -> strex::Result<usize> {
            self.0.device_count()
        }

        fn describe(&self, ordinal: usize) -> strex::Result<strex::DeviceInfo> {
            self.0.describe(ordinal)
        }

        fn open(&self, _: usize) -> strex::Result<Arc<dyn strex_platform::Executor>> {
            loop {
                std::thread::park();
            }
        }
    }

    let suite = Suite::new(Arc::new(Stuck(Sim::builder().build().platform())), 0);
    let outcome = suite.with_time_limit(Duration::from_millis(50)).run("copy/fills");
    assert_eq!(outcome, Some(Outcome::Failed("it did not end within 50ms".into())));
}
