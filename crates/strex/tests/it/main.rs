//! strex beside other crates.

#[cfg(all(feature = "cudarc", target_os = "linux"))]
mod bridge;
#[cfg(feature = "host")]
mod halves;
