//! `strex run`, as real processes that compete for simulated cards.
#![cfg(target_os = "linux")]

mod cards;
mod command;
mod drivers;
mod lock_file;
mod rig;
mod sharing;
mod stress;
