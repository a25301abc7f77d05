#!/usr/bin/env bash
# Builds the tool that replays a trace through a peer's own allocator, and prints its path.
# For `pocl`, installs PoCL from conda-forge with micromamba, and prints the folder for STREX_POCL.
# Usage: ci/peer.sh tensorflow|pytorch|rmm|pocl
. "$(dirname "$0")/lib.sh"

install_pocl() {
  local package=pocl-cpu=7.1 folder="$STREX_CI_CACHE/peer-pocl"
  (
    flock 9
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$package" ]; then
      command -v micromamba >/dev/null || { echo "installing PoCL needs micromamba" && exit 1; }
      rm -rf "$folder"
      micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$package"
      echo "$package" >"$folder/installed"
    fi
  ) 9>"$folder.lock" >&2
  echo "$folder/lib"
}

peers=crates/benchmarks/peers
case "${1:-}" in
  tensorflow) PYTHON="$(tensorflow_env)/bin/python" tool=tf_bfc_replay ;;
  pytorch) PYTHON=python3 tool=torch_replay ;;
  rmm) PYTHON=python3 tool=rmm_replay ;;
  pocl) install_pocl; exit ;;
  *) echo "usage: ci/peer.sh tensorflow|pytorch|rmm|pocl" >&2 && exit 2 ;;
esac
export PYTHON

# The name changes with the sources, and with the versions that they and lib.sh pin.
folder="$STREX_CI_CACHE/peer-$1-$(cat "$peers"/*/* ci/lib.sh | cksum | cut -d' ' -f1)"
(
  flock 9
  if [ ! -e "$folder/built" ]; then
    sh "$peers/$1/build.sh" "$folder"
    rm -rf "$folder/wheels"
    touch "$folder/built"
  fi
) 9>"$folder.lock" >&2
echo "$folder/$tool"
