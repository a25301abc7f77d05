# shellcheck shell=bash
# Sourced by every script here: moves to the repository's root and defines the installers.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloads are kept between runs, outside the checkout.
export STREX_CI_CACHE="${STREX_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/strex-ci}"
mkdir -p "$STREX_CI_CACHE"

# python_env NAME REQUIREMENT...: prints the folder of a virtual environment that has them.
python_env() {
  local dir="$STREX_CI_CACHE/$1"
  shift
  (
    flock 9
    if [ "$(cat "$dir/installed" 2>/dev/null)" != "$*" ]; then
      python3 -m venv --clear "$dir" &&
        "$dir/bin/pip" install --quiet --disable-pip-version-check --no-compile "$@" &&
        echo "$*" >"$dir/installed"
    fi
  ) 9>"$dir.lock" >&2 && echo "$dir"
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
