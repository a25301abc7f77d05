#![doc = include_str!("../README.md")]

mod address_space;
mod backend;
mod builder;
mod card;
mod code;
mod command;
mod event;
mod fault;
mod frontier;
mod graph;
mod host_memory;
mod log;
mod memory;
mod queue;
mod schedule;
mod shadow;
mod sim;
mod state;
mod submit;
mod time;
mod violation;
mod visibility;

use std::sync::Arc;

use strex_platform::{Error, ErrorKind, Platform, Result};

pub use builder::Builder;
pub use card::Card;
pub use log::{Call, Record};
pub use schedule::Schedule;
pub use sim::{Resources, Sim};
pub use violation::{Violation, ViolationKind};

/// The platform of [`Sim::global`], which the environment describes.
///
/// # Errors
///
/// [`ErrorKind::InvalidArgument`] for a bad setting, and [`ErrorKind::Absent`] if no card is
/// visible, as with a real driver.
pub fn platform() -> Result<Arc<dyn Platform>> {
    let sim = Sim::global()?;
    if sim.is_without_cards() {
        let message = "the simulator shows no card: STREX_SIM_DEVICES has none, or \
             CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES hides them all";
        return Err(Error::new(ErrorKind::Absent, message));
    }
    Ok(sim.platform())
}
