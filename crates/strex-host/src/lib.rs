//! The CPU as a strex device.
