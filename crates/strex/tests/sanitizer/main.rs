//! The kernel sanitizer, on the CPU and the simulator. `CXX` chooses the compiler.
#![cfg(all(feature = "host", feature = "sim"))]

mod buffers;
mod cases;
mod debugging;
mod launches;

use strex::sim::{Card, Sim};
use strex::{Check, Checks, Device, Error, Finding, Grid, Options};

/// A finding loses its device, so each is private.
fn host(checks: impl Into<Checks>) -> Device {
    Device::open_with(strex::host::new_platform(), 0, Options::new().sanitize(checks)).unwrap()
}

fn simulated(card: Card) -> Device {
    let platform = Sim::builder().card(card).build().platform();
    Device::open_with(platform, 0, Options::new().sanitize(true)).unwrap()
}

fn both() -> [Device; 2] {
    [host(true), simulated(Card::h100())]
}

fn threads(count: u32) -> Grid {
    Grid::new([1, 1, 1], [count, 1, 1])
}

#[track_caller]
fn assert_finding(error: &Error, check: Check, text: &str) {
    assert_eq!(error.detail::<Finding>().map(Finding::check), Some(check), "{error}");
    assert!(error.to_string().contains(text), "{error}");
}
