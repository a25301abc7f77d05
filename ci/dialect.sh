#!/usr/bin/env bash
# Compiles other projects' kernels, unmodified, for the CPU, with NVRTC and with hipRTC. Then checks
# results on the CPU and on AMD's runtime. The sources are those of the published crates.
. "$(dirname "$0")/lib.sh"

unset ROCM_PATH CUDA_HOME CUDA_PATH CONDA_PREFIX CPATH
export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
ci/vendor.sh --install cuda hip
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export STREX_CACHE_DIR="$scratch/cache"

# crate NAME VERSION: prints the folder of its sources.
crate() {
  (cd "$scratch" && cargo info --quiet "$1@$2" >/dev/null)
  ls -d "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2"/src | head -n 1
}
candle=$(crate candle-kernels 0.11.1)
dfdx=$(crate dfdx 0.13.0)

# This builds the command too.
tests=(cargo test --quiet --all-features --test dialect)
"${tests[@]}" --test compile --no-run
strex="${CARGO_TARGET_DIR:-target}/debug/strex"

# NVRTC alone, away from the headers that are installed beside it.
mkdir -p "$scratch/bare/nvrtc/lib"
cp "$STREX_VENDOR_DIR"/nvrtc-13/nvidia/cu13/lib/libnvrtc{.so.13,-builtins.so.13.0} "$scratch/bare/nvrtc/lib"
compilers="$scratch/bare/nvrtc/lib:$STREX_VENDOR_DIR/hip-6/lib"

# compile_all COUNT OPTION...: compiles the files that standard input lists, for every backend.
compile_all() {
  local count=$1
  shift
  STREX_DRIVER_PATH=$compilers xargs -d '\n' -n 1 -P "$(nproc)" \
    "$strex" compile --target host,sm_90,gfx942 "$@" 2>&1 | tee "$scratch/log" | grep -v ': ok$' && return 1
  [ "$(wc -l <"$scratch/log")" = $((3 * count)) ] || { echo "there are not $count files" >&2 && return 1; }
  echo "$count files compiled for all three backends, after $SECONDS s"
}

echo "candle-kernels: every file that has no host launcher, the longest first"
ls -S "$candle"/*.cu | xargs -d '\n' grep -L '<<<' | compile_all 11
echo "dfdx: every file"
find "$dfdx" -name '*.cu' | compile_all 49 -I "$dfdx/tensor_ops/utilities"

echo "A toolkit's own headers, with no -I"
toolkit=$(python_env cuda-headers nvidia-cuda-{runtime,crt,cccl}'==13.0.*')
cat >"$scratch/tensor_cores.cu" <<'END'
#include <mma.h>
#include <stdint.h>
#include <cub/warp/warp_reduce.cuh>
__global__ void k(float* x) {
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sum;
  nvcuda::wmma::fill_fragment(sum, INFINITY);
  nvcuda::wmma::store_matrix_sync(x, sum, 16, nvcuda::wmma::mem_row_major);
}
END
for file in "$scratch/tensor_cores.cu" crates/strex/tests/dialect/*.cu; do
  CUDA_HOME=$(echo "$toolkit"/lib/python*/site-packages/nvidia/cu13) STREX_DRIVER_PATH=$compilers \
    "$strex" compile --target sm_90 "$file"
done

export STREX_CANDLE_KERNELS=$candle
echo "Results on the CPU"
STREX_PLATFORM=host "${tests[@]}" -- --ignored
echo "candle's kernels under the sanitizer"
STREX_PLATFORM=host STREX_SANITIZE=1 "${tests[@]}" -- --ignored candle::
echo "Results on AMD's runtime"
cargo xtask on-emulator -- "${tests[@]}" -- --include-ignored
