//! `cargo test` runs a binary's tests as threads of one process, on one driver.

use std::sync::Barrier;
use std::thread;

use strex::sim::Sim;
use strex::{Environment, Options, Runtime};

#[test]
fn thirty_two_threads_make_and_drop_runtimes_at_once() {
    let sim = Sim::builder().build();
    let start = Barrier::new(32);
    let test = |number: u32| {
        start.wait();
        for _ in 0..4 {
            let options = Options::new().memory_cap(2 << 30);
            let runtime = Runtime::on_platform(sim.platform(), options, &Environment::empty());
            let stream = runtime.unwrap().open(0).unwrap().stream();
            let buffer = stream.upload(&[number; 64]).unwrap();
            assert_eq!(stream.download(&buffer).unwrap(), [number; 64]);
        }
    };
    thread::scope(|scope| (0..32).for_each(|number| drop(scope.spawn(move || test(number)))));
    sim.assert_clean();
}
