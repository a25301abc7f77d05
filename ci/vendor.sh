#!/usr/bin/env bash
# Checks the GPU backends against NVIDIA's and AMD's own software, which needs no GPU.
# Usage: ci/vendor.sh [--install] [cuda] [rocm] [hip] [older-hip]. With --install, it runs no test.
# The last two are for the emulated card, and have no test here: HIP 6.3.3 alone, and 6.0.2 and 6.1.0.
. "$(dirname "$0")/lib.sh"

export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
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

# An older HIP, with the compiler and the other libraries of 6.3.3. conda-forge's hipRTC 6.0.2 and
# 6.1.0 end the process on any source.
with_newer_compiler() {
  from_conda "$1" --no-deps "${@:2}"
  rm "$1"/lib/libhiprtc*
  local file
  for file in "$STREX_VENDOR_DIR"/hip-6/lib/*.so*; do
    case "${file##*/}" in
      libamdhip64* | libhsa*) ;;
      *) ln -s "../../hip-6/lib/${file##*/}" "$1/lib/" ;;
    esac
  done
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

install_hip() {
  package hip-6 from_conda hip-runtime-amd=6.3.3
}

install_older-hip() {
  install_hip
  package runtime-6.0.2 with_newer_compiler {hip-runtime-amd,rocr-runtime,roct-thunk-interface}=6.0.2
  package runtime-6.1.0 with_newer_compiler {hip-runtime-amd,rocr-runtime}=6.1.0 roct-thunk-interface=6.1.2
}

install_rocm() {
  install_hip
  package hip-bindings from_pip 'rocm-bindings-hip==10.0.*' 'rocm-bindings-core==10.0.*'
  package hip-6.0 from_conda --no-deps hip-runtime-amd=6.0.2
}

test=true
backends=()
for argument; do
  case "$argument" in
    --install) test=false ;;
    cuda | rocm | hip | older-hip) backends+=("$argument") ;;
    *) echo "usage: ci/vendor.sh [--install] [cuda] [rocm] [hip] [older-hip]" >&2 && exit 2 ;;
  esac
done
[ ${#backends[@]} != 0 ] || backends=(cuda rocm)

for backend in "${backends[@]}"; do
  (
    flock 9
    "install_$backend"
    touch "$STREX_VENDOR_DIR/$backend.installed"
  ) 9>"$STREX_VENDOR_DIR.lock"
  if $test && [[ $backend != *hip ]]; then
    cargo test --package "strex-$backend" --test vendor -- --ignored
  fi
done
