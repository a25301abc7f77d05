#!/usr/bin/env bash
# Checks that the published crates compile, with all their features, on the oldest Rust that
# Cargo.toml promises. crates/burn needs a newer Rust, and is left out.
. "$(dirname "$0")/lib.sh"

version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
toolchain=$(conda_env minimum-rust "rust=$version")/bin
mapfile -t published < <(published_crates | awk '{ print "--package=" $1 }')

"$toolchain/rustc" --version
RUSTC="$toolchain/rustc" "$toolchain/cargo" check --locked --all-features "${published[@]}" \
  --target-dir "${CARGO_TARGET_DIR:-target}/minimum-rust"
