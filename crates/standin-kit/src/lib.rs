#![doc = include_str!("../README.md")]
#![cfg(unix)]

mod layout;

pub use layout::{LIBRARY, Standins, Vendor};
