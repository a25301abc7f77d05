//! The lock, and waiting for other threads' frees.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use strex_bfc::{AddressSource, Options, SharedAllocator, Source, SourceError};

use crate::{KIB, MIB, out_of_memory, preallocated};

fn shared(options: Options) -> SharedAllocator<AddressSource> {
    SharedAllocator::new(AddressSource::new(), options)
}

#[test]
fn many_threads_never_share_a_block_even_behind_a_slow_holder() {
    let (allocator, owned) = (shared(Options::new()), Mutex::new(BTreeSet::new()));
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                for round in 0..1000 {
                    let block = allocator.allocate(KIB).unwrap();
                    assert!(owned.lock().unwrap().insert(block.address()));
                    if round % 500 == 0 {
                        let _held = allocator.lock();
                        thread::sleep(Duration::from_millis(3));
                    }
                    owned.lock().unwrap().remove(&block.address());
                    allocator.free(block).unwrap();
                }
            });
        }
    });
    let stats = allocator.stats();
    assert_eq!((stats.allocations, stats.frees, stats.in_use_bytes), (32_000, 32_000, 0));
}

#[test]
fn threads_that_wait_without_end_take_turns_with_one_block() {
    let allocator = shared(preallocated(MIB).wait(Duration::MAX));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..100 {
                    let block = allocator.allocate(MIB).unwrap();
                    thread::yield_now();
                    allocator.free(block).unwrap();
                }
            });
        }
    });
    assert_eq!(allocator.stats().frees, 800);
}

#[test]
fn a_free_through_a_guard_wakes_a_waiting_guard() {
    let allocator = shared(Options::new());
    let block = allocator.allocate(1).unwrap();
    let mut guard = allocator.lock();
    thread::scope(|scope| {
        scope.spawn(|| allocator.lock().free(block).unwrap());
        assert!(guard.wait_for_free(Duration::MAX));
    });
    assert!(!guard.wait_for_free(Duration::from_millis(1)));
}

#[test]
fn the_wait_is_bounded_and_skipped_when_no_free_could_help() {
    let timeout = Duration::from_millis(30);
    let allocator = shared(preallocated(MIB).wait(timeout));
    allocator.allocate(1).unwrap();
    let start = Instant::now();
    out_of_memory(allocator.allocate(MIB));
    assert!(start.elapsed() >= timeout);
    out_of_memory(shared(preallocated(MIB).wait(Duration::MAX)).allocate(MIB + 1));
}

#[test]
fn a_panic_releases_the_lock() {
    let allocator = shared(Options::new());
    let panics = AssertUnwindSafe(|| {
        let _held = allocator.lock();
        panic!("on purpose");
    });
    assert!(catch_unwind(panics).is_err());
    allocator.allocate(1).unwrap();
}

/// A source whose every request for a region first waits for a message. It panics on `false`.
struct Slow(AddressSource, mpsc::Receiver<bool>);

impl Source for Slow {
    type Error = <AddressSource as Source>::Error;

    fn allocate(&mut self, bytes: u64) -> Result<u64, SourceError<Self::Error>> {
        assert!(self.1.recv().unwrap(), "on purpose");
        self.0.allocate(bytes)
    }

    fn release(&mut self, address: u64, bytes: u64) -> Result<(), Self::Error> {
        self.0.release(address, bytes)
    }
}

#[test]
fn hits_and_frees_go_on_during_a_call_to_the_source_even_one_that_panics() {
    for succeeds in [true, false] {
        let (go, gate) = mpsc::channel();
        let allocator = SharedAllocator::new(Slow(AddressSource::new(), gate), Options::new());
        go.send(true).unwrap();
        allocator.allocate(KIB).unwrap();
        thread::scope(|scope| {
            let large = scope.spawn(|| allocator.allocate(8 * MIB).unwrap());
            while allocator.stats().source_calls < 2 {
                thread::yield_now();
            }
            let guard = scope.spawn(|| allocator.lock().source().0.traffic());
            allocator.free(allocator.allocate(KIB).unwrap()).unwrap();
            assert!(!guard.is_finished());
            go.send(succeeds).unwrap();
            assert_eq!(large.join().is_ok(), succeeds);
        });
        go.send(true).unwrap();
        allocator.allocate(16 * MIB).unwrap();
    }
}

#[test]
fn threads_may_share_an_allocator_whose_source_and_tag_are_only_send() {
    fn is_shareable<A: Send + Sync>() {}
    fn for_any<S: strex_bfc::Source + Send, T: strex_bfc::Tag + Send>() {
        is_shareable::<SharedAllocator<S, T>>();
    }
    for_any::<strex_bfc::AddressSource, ()>();
}
