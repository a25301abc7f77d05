#!/usr/bin/env bash
# Checks the format, and runs clippy and rustdoc with warnings denied, on all code.
. "$(dirname "$0")/lib.sh"

cargo fmt --all --check
cargo clippy --workspace --all-features --all-targets -- --deny warnings
# Published code, tests aside, does not panic when a thread cannot start or an output is full.
cargo clippy --package 'strex*' --all-features --no-deps -- \
  --deny clippy::disallowed_methods --deny clippy::print_stdout --deny clippy::print_stderr
RUSTDOCFLAGS="--deny warnings" cargo doc --workspace --all-features --no-deps
