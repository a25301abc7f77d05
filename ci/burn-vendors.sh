#!/usr/bin/env bash
# With fusion on and off, compiles each kernel of Burn's training program with NVRTC and hipRTC,
# reports on its memory, and takes a step on AMD's runtime.
. "$(dirname "$0")/lib.sh"

unset ROCM_PATH CUDA_HOME CUDA_PATH CONDA_PREFIX CPATH
export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

burn=(--manifest-path crates/burn/Cargo.toml --quiet --locked --workspace --no-default-features)
ci/vendor.sh --install cuda hip
cargo build --quiet --package strex-cli
strex="${CARGO_TARGET_DIR:-target}/debug/strex"
digits="${CARGO_TARGET_DIR:-crates/burn/target}/debug/burn-digits"

first_loss() {
  "$@" --steps 1 | awk '/loss/ { printf "%.4f\n", $NF }'
}

for fusion in "" burn-digits/fusion; do
  echo "With the features: ${fusion:-none}"
  # As the tests built it, so that nothing is compiled again.
  with_clippy cargo test "${burn[@]}" --features "$fusion" --test digits --no-run
  STREX_CUBECL_SOURCES=$scratch STREX_PLATFORM=host "$digits"

  STREX_RECORD=$scratch/job.trace STREX_PLATFORM=sim "$digits" --threads 4 --in-turn --steps 2 >/dev/null
  "$strex" report "$scratch/job.trace" -o "$scratch/report.html"

  wanted=$(first_loss "$digits" --flex)
  loss=$(first_loss cargo xtask on-emulator -- "$digits")
  echo "The first loss is $loss on AMD's runtime, and $wanted on burn-flex"
  [ "$loss" = "${wanted:?}" ]
done

export STREX_DRIVER_PATH="$STREX_VENDOR_DIR/nvrtc-13/nvidia/cu13/lib:$STREX_VENDOR_DIR/hip-6/lib"
for vendor in cuda:sm_90 hip:gfx942; do
  files=("$scratch/${vendor%:*}"/*.cu)
  printf '%s\n' "${files[@]}" | xargs -d '\n' -n 1 -P "$(nproc)" "$strex" compile --target "${vendor#*:}" >/dev/null
  echo "${#files[@]} kernels compiled for ${vendor#*:}"
done
