# shellcheck shell=bash
# Sourced by every script here: moves to the repository's root and defines what they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloads are kept between runs, outside the checkout.
export STREX_CI_CACHE="${STREX_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/strex-ci}"
mkdir -p "$STREX_CI_CACHE"

# cached NAME INSTALLER PACKAGE...: prints the folder NAME of the cache. Unless that has just these
# packages already, it first empties it and runs `INSTALLER FOLDER PACKAGE...`.
cached() {
  local dir="$STREX_CI_CACHE/$1" installer=$2
  shift 2
  (
    flock 9
    if [ "$(cat "$dir/installed" 2>/dev/null)" != "$*" ]; then
      rm -rf "$dir" && "$installer" "$dir" "$@" && echo "$*" >"$dir/installed"
    fi
  ) 9>"$dir.lock" >&2 && echo "$dir"
}

# in_venv FOLDER REQUIREMENT...: makes a virtual environment that has them.
in_venv() {
  python3 -m venv "$1" &&
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# from_conda FOLDER PACKAGE...: installs conda-forge's packages there.
from_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "$0 needs micromamba to install ${*:2} from conda-forge; put it on PATH" >&2
    return 1
  fi
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# python_env NAME REQUIREMENT...: prints the folder of a virtual environment that has them.
python_env() {
  cached "$1" in_venv "${@:2}"
}

# conda_env NAME PACKAGE...: prints the folder of a conda environment that has them.
conda_env() {
  cached "$1" from_conda "${@:2}"
}

# Prints the folder of a virtual environment with the TensorFlow that strex is checked against.
tensorflow_env() {
  python_env tensorflow tensorflow-cpu==2.22.0
}

# Prints the folder of a virtual environment with the PyTorch that strex is checked against.
pytorch_env() {
  python_env pytorch torch==2.16.0 transformers==5.27.1
}

# system_package COMMAND PACKAGE: installs Debian's PACKAGE unless COMMAND is there already.
system_package() {
  command -v "$1" >/dev/null && return
  local root=()
  [ "$(id -u)" = 0 ] || root=(sudo)
  "${root[@]}" apt-get update -qq >&2
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$2" >&2
}

# with_clippy COMMAND...: Cargo compiles the workspace's own crates with clippy, and fails on a warning.
# Where the dependencies take minutes, that saves the second pass over them that `cargo clippy` makes.
with_clippy() {
  RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=--deny=warnings "$@"
}

# Prints a line for each published crate: its name, whether it is a Rust library, and its features.
published_crates() {
  cargo metadata --no-deps --format-version 1 | python3 -c '
import json, sys
for package in json.load(sys.stdin)["packages"]:
    if package["publish"] is None:
        library = any("lib" in target["kind"] for target in package["targets"])
        print(package["name"], library, *(name for name in package["features"] if name != "default"))'
}
