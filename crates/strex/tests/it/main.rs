//! strex beside other crates.

#[cfg(all(feature = "cudarc", target_os = "linux"))]
mod bridge;
#[cfg(feature = "host")]
mod halves;
#[cfg(all(feature = "host", target_os = "linux"))]
mod limits;
#[cfg(feature = "sim")]
mod profile;
