#!/usr/bin/env bash
# Checks the format, and runs clippy and rustdoc with warnings denied, on all code.
# ci/chat.sh runs clippy on strex-chat.
. "$(dirname "$0")/lib.sh"

cargo fmt --all --check
cargo clippy --all-features --all-targets -- --deny warnings
# Published code, tests aside, does not panic when a thread cannot start or an output is full.
cargo clippy --package strex --package 'strex-[!c]*' --package 'strex-c[!h]*' --all-features --no-deps -- \
  --deny clippy::disallowed_methods --deny clippy::print_stdout --deny clippy::print_stderr
RUSTDOCFLAGS="--deny warnings" cargo doc --all-features --no-deps
