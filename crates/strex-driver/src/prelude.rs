//! The kernel prelude.
