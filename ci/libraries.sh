#!/usr/bin/env bash
# Checks strex-blas against the vendors' headers and libraries.
. "$(dirname "$0")/lib.sh"

export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
ci/vendor.sh --install libraries
cargo test --quiet --workspace --all-features --test libraries -- --ignored
