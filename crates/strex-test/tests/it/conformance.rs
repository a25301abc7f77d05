//! The conformance suite passes on the host and on the simulator.

use std::collections::HashSet;

use strex::sim::{Card, Schedule, Sim};
use strex_test::conformance::{Outcome, Suite};

/// Runs the suite, and expects every check to pass but those.
fn assert_skips_only(suite: &Suite, skips: &[&str]) {
    let others: Vec<_> = suite.run_all().filter(|check| check.1 != Outcome::Passed).collect();
    let all_skipped = others.iter().all(|check| matches!(check.1, Outcome::Skipped(_)));
    let names: Vec<_> = others.iter().map(|check| check.0).collect();
    assert!(all_skipped && names == skips, "{others:#?}");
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
    assert_skips_only(&suite, &["copy/between-cards", "stream/order-between-cards"]);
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
    simulate([Card::h100(), Card::rx7900xtx()], Schedule::Eager, 1, &[]);
}

#[test]
fn a_small_card_with_no_pages_skips_their_checks() {
    let small = Card::t4().with_memory(1 << 30).with_multiprocessors(2).without_pages();
    let skips = ["backend/pages", "memory/growth-in-pages"];
    simulate([Card::h100(), small], Schedule::Late, 1, &skips);
}

#[test]
fn each_check_has_a_name_of_its_own() {
    assert_eq!(Suite::names().collect::<HashSet<_>>().len(), Suite::names().count());
    assert_eq!(Suite::new(Sim::builder().build().platform(), 0).run("copy"), None);
}
