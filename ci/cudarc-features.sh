#!/usr/bin/env bash
# Checks that strex-cuda compiles in one build with the cudarc features of candle and of CubeCL.
. "$(dirname "$0")/lib.sh"

project="$PWD/target/cudarc-features"
mkdir -p "$project/src"
echo 'pub use {cudarc, strex_cuda};' >"$project/src/lib.rs"

# check FRAMEWORK CUDA_VERSION FEATURE...: the version stands for the toolkit that nvcc would report.
check() {
  echo "cudarc as $1 builds it, for CUDA $2"
  cat >"$project/Cargo.toml" <<TOML
[package]
name = "framework"
edition = "2024"

[dependencies]
cudarc = { version = "0.19", default-features = false, features = [$(printf '"%s", ' "${@:3}")] }
strex-cuda = { path = "../../crates/strex-cuda" }

[workspace]
TOML
  cp Cargo.lock "$project/"
  # Linking would need the toolkit, and is cudarc's own business.
  CUDARC_CUDA_VERSION=$2 cargo check --quiet --manifest-path "$project/Cargo.toml" \
    --target-dir "${CARGO_TARGET_DIR:-$PWD/target}"
}

check candle 12000 std cublas cublaslt curand driver nvrtc f16 f8 cuda-version-from-build-system dynamic-linking
check CubeCL 13000 std driver nvrtc nccl fallback-dynamic-loading fallback-latest cuda-version-from-build-system
