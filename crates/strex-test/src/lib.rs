//! GPU slots, skips, tolerances and the conformance suite of strex.
