//! Slots among the threads of one process. The tests of `strex run` cover separate processes.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use strex_slots::{Card, Error, Request};

#[test]
fn a_slot_is_held_until_it_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let request = Request::new().lock_dir(folder.path()).slots_per_card(1).timeout(Duration::ZERO);
    let cards = [Card::new("a"), Card::new("b")];
    let [first, second] = [(); 2].map(|()| request.acquire(&cards).unwrap());
    assert_eq!((first.card(), second.card()), (0, 1));
    assert!(matches!(request.acquire(&cards), Err(Error::TimedOut(_))));
    drop(second);
    assert_eq!(request.acquire(&cards).unwrap().card(), 1);
}

#[test]
fn threads_never_hold_more_than_a_card_has() {
    let folder = tempfile::tempdir().unwrap();
    let request = Request::new().lock_dir(folder.path()).context_allowance(1);
    let cards = [Card::new("a").with_memory(10), Card::new("b").with_memory(10)];
    let used = [AtomicU64::new(0), AtomicU64::new(0)];
    let compete = |cap| {
        for _ in 0..10 {
            let slot = request.clone().cap(cap).acquire(&cards).unwrap();
            assert!(used[slot.card()].fetch_add(cap + 1, SeqCst) + cap < 10);
            thread::sleep(Duration::from_millis(1));
            used[slot.card()].fetch_sub(cap + 1, SeqCst);
        }
    };
    thread::scope(|scope| (1..10).for_each(|cap| drop(scope.spawn(move || compete(cap)))));
}
