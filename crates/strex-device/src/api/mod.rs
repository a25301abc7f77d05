//! The types and methods that users call. Each file has one kind of operation.
//!
//! Every method that queues work builds a list of the buffers that it uses, and hands that to
//! [`order`](crate::order), which does the waiting.
//!
//! The errors that all calls share are documented once, on `Device` and `Stream`.

pub(crate) mod arguments;
pub(crate) mod buffer;
pub(crate) mod collectives;
pub(crate) mod copy;
pub(crate) mod device;
pub(crate) mod graph;
pub(crate) mod graph_pool;
mod growable;
pub(crate) mod kernel;
mod label;
pub(crate) mod mark;
#[cfg(doctest)]
mod misuse;
mod peer;
pub(crate) mod pinned;
pub(crate) mod raw;
mod sanitize;
pub(crate) mod staging;
pub(crate) mod stream;
mod temporary;
pub(crate) mod timestamp;
pub(crate) mod variable;
pub(crate) mod view;
