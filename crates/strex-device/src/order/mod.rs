//! Ordering work: queueing the waits that an operation needs, and keeping dropped objects alive
//! until their work ends.

mod operation;
mod retired;
mod staged;
mod timelines;

pub(crate) use operation::{Kind, Operation};
pub(crate) use timelines::Timelines;
