#!/usr/bin/env bash
# Checks the GPU backends against NVIDIA's and AMD's own software, which needs no GPU.
# Usage: ci/vendor.sh [--install] [cuda] [rocm]. With --install, it runs no test.
. "$(dirname "$0")/lib.sh"

export STREX_VENDOR_DIR="$STREX_CI_CACHE/vendor"
mkdir -p "$STREX_VENDOR_DIR"

from_pip() {
  python3 -m pip install --quiet --disable-pip-version-check --no-compile --no-deps --target "$@"
}

from_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "ci/vendor.sh needs micromamba to install ${*:2} from conda-forge; put it on PATH" >&2
    return 1
  fi
  micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

# package FOLDER INSTALLER ARGUMENT...: installs into FOLDER, unless it has just that already.
package() {
  local dir="$STREX_VENDOR_DIR/$1"
  [ "$(cat "$dir/installed" 2>/dev/null)" = "$*" ] && return
  echo "installing ${*:3}" >&2
  rm -rf "$dir"
  "$2" "$dir" "${@:3}" >&2
  echo "$*" >"$dir/installed"
}

install_cuda() {
  package nvrtc-13 from_pip 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cuda-runtime==13.0.*'
  package nvrtc-12 from_pip 'nvidia-cuda-nvrtc-cu12==12.9.*' 'nvidia-cuda-runtime-cu12==12.9.*'
  package ptxas-12 from_pip 'nvidia-cuda-nvcc-cu12==12.0.*'
  package cuda-13 from_conda cuda-driver-dev_linux-64=13.0
  package cuda-12 from_conda cuda-driver-dev_linux-64=12.0
}

install_rocm() {
  package hip-bindings from_pip 'rocm-bindings-hip==10.0.*' 'rocm-bindings-core==10.0.*'
  package hip-6 from_conda hip-runtime-amd=6.3.3
  package hip-6.0 from_conda --no-deps hip-runtime-amd=6.0.2
}

test=true
backends=()
for argument; do
  case "$argument" in
    --install) test=false ;;
    cuda | rocm) backends+=("$argument") ;;
    *) echo "usage: ci/vendor.sh [--install] [cuda] [rocm]" >&2 && exit 2 ;;
  esac
done
[ ${#backends[@]} != 0 ] || backends=(cuda rocm)

for backend in "${backends[@]}"; do
  (
    flock 9
    "install_$backend"
    touch "$STREX_VENDOR_DIR/$backend.installed"
  ) 9>"$STREX_VENDOR_DIR.lock"
  if $test; then
    cargo test --package "strex-$backend" --test vendor -- --ignored
  fi
done
