//! Putting work in order: which earlier work an operation waits for, and what waits to be released.

mod operation;
mod retired;
mod staged;
mod work;

pub(crate) use operation::{Kind, Operation};
pub(crate) use work::Work;
