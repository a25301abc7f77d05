//! The on-disk compile cache.
