#!/bin/sh
# Builds tf_bfc_replay against the TensorFlow wheel that $PYTHON has installed
# (`pip install tensorflow-cpu==2.22.0`). Usage: build.sh OUT_DIR
set -eu
here=$(cd "$(dirname "$0")" && pwd)
tf=$("${PYTHON:-python3}" -c \
  'import importlib.util as u; print(u.find_spec("tensorflow").submodule_search_locations[0])')
mkdir -p "${1:?usage: build.sh OUT_DIR}"
# NDEBUG must match the wheel's release build: class layouts can depend on it.
"${CXX:-g++}" -std=c++17 -O2 -DNDEBUG -Wall -isystem "$tf/include" \
  "$here/tf_bfc_replay.cc" -o "$1/tf_bfc_replay" \
  -L"$tf" -l:libtensorflow_framework.so.2 -Wl,-rpath,"$tf"
