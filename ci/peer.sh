#!/usr/bin/env bash
# Builds the tool that replays a trace through a peer's own allocator, and prints its path.
# For `pocl`, installs PoCL from conda-forge with micromamba, and prints the folder for STREX_POCL.
# Usage: ci/peer.sh tensorflow|pytorch|rmm|pocl
. "$(dirname "$0")/lib.sh"

peers=crates/benchmarks/peers
case "${1:-}" in
  tensorflow) PYTHON="$(tensorflow_env)/bin/python" tool=tf_bfc_replay ;;
  pytorch) PYTHON=python3 tool=torch_replay ;;
  rmm) PYTHON=python3 tool=rmm_replay ;;
  pocl) folder=$(conda_env peer-pocl pocl-cpu=7.1) && echo "$folder/lib"; exit ;;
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
