#!/usr/bin/env bash
# Tests and lints the workspace in crates/burn.
. "$(dirname "$0")/lib.sh"

(cd crates/burn && cargo fmt --check)
cargo build --quiet --package xtask
# Run the program and not `cargo xtask`, which would build xtask itself again under clippy.
with_clippy "${CARGO_TARGET_DIR:-target}/debug/xtask" test-burn
