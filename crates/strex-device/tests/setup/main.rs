//! Settings, discovery and memory limits, on the simulator.

mod discovery;
mod effects;
mod limits;
mod platforms;
mod settings;

use std::cell::RefCell;
use std::io;
use std::sync::Once;

use strex_device::{Environment, Options, Result, Runtime};
use strex_sim::{Card, Sim};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

fn sim(cards: impl IntoIterator<Item = Card>) -> Sim {
    cards.into_iter().fold(Sim::builder(), |builder, card| builder.card(card)).build()
}

fn runtime(sim: &Sim, options: Options, variables: &[(&str, &str)]) -> Result<Runtime> {
    start_logging();
    Runtime::on_platform(
        sim.platform(),
        options,
        &Environment::from_iter(variables.iter().copied()),
    )
}

thread_local!(static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

/// One subscriber for the process, which keeps each thread's lines apart.
fn start_logging() {
    struct ThisThread;

    impl io::Write for ThisThread {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            LOG.with_borrow_mut(|log| log.write(bytes))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    static START: Once = Once::new();
    START.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().with_target(false);
        format.with_max_level(tracing::Level::WARN).with_writer(|| ThisThread).init();
    });
}

/// The warnings and errors that this thread has logged since the last call.
fn logged() -> Vec<String> {
    String::from_utf8(LOG.take()).unwrap().lines().map(|line| line.trim().to_owned()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

#[track_caller]
fn assert_logged_once(parts: &[&str]) {
    let lines = logged();
    assert_eq!(lines.len(), 1, "{lines:#?}");
    assert_has(&lines[0], parts);
}

#[track_caller]
fn assert_quiet() {
    assert_eq!(logged(), [""; 0]);
}
