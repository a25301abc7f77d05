//! The simulator, driven through the backend traits.

mod capture;
mod environment;
mod faults;
mod kernels;
mod memory;
mod model;
mod races;
mod rig;
mod schedule;
mod time;
