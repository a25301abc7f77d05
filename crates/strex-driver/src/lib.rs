//! What strex backends share.

pub mod cache;
pub mod prelude;
