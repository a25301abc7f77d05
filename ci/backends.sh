#!/usr/bin/env bash
# Tests each GPU backend alone: on the stand-in drivers, against the vendors' own software, and for
# ROCm on the emulated card, with three versions of HIP.
. "$(dirname "$0")/lib.sh"

unset ROCM_PATH
export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
ci/vendor.sh --install cuda rocm older-hip
export STREX_FAIL_ON_SKIP=1
cargo xtask test-cuda
cargo xtask test-rocm
cargo test --quiet --all-features --test on_emulator -- --ignored

# strex refuses pages on these two, so the test of refused mappings has nothing to try.
for version in 6.0.2 6.1.0; do
  echo "HIP $version"
  export ROCM_PATH="$STREX_VENDOR_DIR/runtime-$version"
  cargo xtask on-emulator --cards 2 -- "${CARGO_TARGET_DIR:-target}/debug/strex" check
  cargo xtask on-emulator -- cargo test --quiet --all-features --test hip -- \
    --ignored runtime:: failures:: --skip refused_mappings
done
