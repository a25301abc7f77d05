#!/usr/bin/env bash
# Tests and lints the workspace in crates/burn.
. "$(dirname "$0")/lib.sh"

(cd crates/burn && cargo fmt --check)
cargo build --quiet --package xtask
# Started by itself, so that only Burn's workspace is built this way.
with_clippy "${CARGO_TARGET_DIR:-target}/debug/xtask" test-burn
