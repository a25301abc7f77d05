//! The safe API on the simulator, whose race detector is the judge, and on the host.

mod atomicity;
mod branches;
mod capture;
mod cards;
mod events;
mod faults;
mod foreign;
mod graph_memory;
mod growable;
mod lifetimes;
mod locks;
mod memory;
mod ordering;
mod parts;
mod pinned;
mod process;
mod profile;
mod random;
mod recording;
mod refusals;
mod retries;
mod stress;
mod support;
mod tensors;
mod transfers;
mod variables;
