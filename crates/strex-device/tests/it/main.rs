//! The safe API on the simulator, whose race detector is the judge, and on the host.

mod capture;
mod events;
mod faults;
mod foreign;
mod memory;
mod ordering;
mod process;
mod random;
mod recording;
mod stress;
mod support;
mod tensors;
