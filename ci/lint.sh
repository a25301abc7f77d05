#!/usr/bin/env bash
# Checks the format, and runs clippy and rustdoc with warnings denied, on all code.
. "$(dirname "$0")/lib.sh"

cargo fmt --all --check
cargo clippy --workspace --all-features --all-targets -- --deny warnings
RUSTDOCFLAGS="--deny warnings" cargo doc --workspace --all-features --no-deps
