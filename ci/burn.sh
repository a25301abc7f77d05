#!/usr/bin/env bash
# Tests and lints the workspace in crates/burn.
. "$(dirname "$0")/lib.sh"

cargo xtask test-burn
cd crates/burn
cargo fmt --check
cargo clippy --quiet --locked --workspace --no-default-features --all-targets -- --deny warnings
