//! The AMD backend of strex.
