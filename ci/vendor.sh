#!/usr/bin/env bash
# Checks the GPU backends against NVIDIA's and AMD's own software, which needs no GPU.
# Usage: ci/vendor.sh [--install] [cuda] [rocm] [hip] [older-hip] [libraries]. With --install, it runs no test.
# The last three have no test here. Two are for the emulated card: HIP 6.3.3 alone, and 6.0.2 and 6.1.0.
# The third is for ci/libraries.sh.
. "$(dirname "$0")/lib.sh"

export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
mkdir -p "$STREX_VENDOR_DIR"

from_pip() {
  python3 -m pip install --quiet --disable-pip-version-check --no-compile --no-deps --target "$@"
}

# Takes packages of Debian 13 from this system's mirror, without installing them. Of a library, which
# unpacks to gigabytes, it keeps only the list of symbols.
from_debian() (
  mkdir -p "$1/apt/partial"
  cd "$1"
  # shellcheck disable=SC2016 # The field is apt's.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$')
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >apt.list
  apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/apt.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download "${@:2}"
  for file in *.deb; do
    case "$file" in
      *-dev_*) dpkg-deb --extract "$file" . ;;
      *) dpkg-deb --info "$file" symbols >>symbols ;;
    esac
  done
  rm -r apt ./*.deb
)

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

install_nvrtc() {
  package nvrtc-13 from_pip 'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cuda-runtime==13.0.*'
  package nvrtc-12 from_pip 'nvidia-cuda-nvrtc-cu12==12.9.*' 'nvidia-cuda-runtime-cu12==12.9.*'
}

install_cuda() {
  install_nvrtc
  package ptxas-12 from_pip 'nvidia-cuda-nvcc-cu12==12.0.*'
  package nvtx from_pip 'nvidia-nvtx==13.0.*'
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

install_libraries() {
  install_nvrtc # For the header that has CUDA's types of elements.
  package cublas-12 from_conda --no-deps libcublas-dev=12.0
  package cublas-13 from_conda --no-deps libcublas-dev=13.1
  package nccl-2.18 from_pip 'nvidia-nccl-cu12==2.18.1'
  package nccl-2.28 from_pip 'nvidia-nccl-cu13==2.28.*'
  package rocm-libraries from_debian librocblas-dev librocblas0 librccl-dev librccl1
  package open-mpi from_conda openmpi=5.0
  package mpich from_conda mpich=5.0
}

test=true
backends=()
for argument; do
  case "$argument" in
    --install) test=false ;;
    cuda | rocm | hip | older-hip | libraries) backends+=("$argument") ;;
    *) echo "usage: ci/vendor.sh [--install] [cuda] [rocm] [hip] [older-hip] [libraries]" >&2 && exit 2 ;;
  esac
done
[ ${#backends[@]} != 0 ] || backends=(cuda rocm)

for backend in "${backends[@]}"; do
  (
    flock 9
    "install_$backend"
    touch "$STREX_VENDOR_DIR/$backend.installed"
  ) 9>"$STREX_VENDOR_DIR.lock"
  if $test && [[ $backend == cuda || $backend == rocm ]]; then
    cargo test --package "strex-$backend" --test vendor -- --ignored
  fi
done
