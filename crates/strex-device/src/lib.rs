//! Devices, streams and buffers that order themselves, over any strex backend.
