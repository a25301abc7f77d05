#!/usr/bin/env bash
# Tests each GPU backend alone, on the stand-in drivers and against the vendors' own software.
. "$(dirname "$0")/lib.sh"

ci/vendor.sh --install
export STREX_FAIL_ON_SKIP=1
cargo xtask test-cuda
cargo xtask test-rocm
