//! Tests of the public API.

mod architectures;
mod descriptions;
mod logs;
mod sizes;
