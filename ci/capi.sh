#!/usr/bin/env bash
# Drives strex-capi from C, C++ and Python over both stand-in drivers. It needs no PyTorch.
. "$(dirname "$0")/lib.sh"

cargo build --quiet --package strex-capi
built=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
standins=$(cargo xtask standins)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cd crates/strex-capi
flags=(-Wall -Wextra -Werror -Iinclude -pthread "-L$built" "-Wl,-rpath,$built" -lstrex_capi -ldl)
cc -std=c99 tests/allocator.c -o "$scratch/allocator" "${flags[@]}"
c++ -std=c++17 tests/callbacks.cpp -o "$scratch/callbacks" "${flags[@]}"

# The header declares exactly what the library exports.
diff <(grep -oP '\bstrex_\w+(?=\([a-z])' include/strex.h | sort) \
  <(nm -D --defined-only -j "$built/libstrex_capi.so" | grep ^strex_ | sort)

eval "$standins"
export STREX_MEMORY_CAP=64MiB STREX_CAPI_LIBRARY="$built/libstrex_capi.so"
export PYTHONPATH=python PYTHONDONTWRITEBYTECODE=1
for platform in cuda rocm; do
  "$scratch/allocator" $platform
  TWO_CARDS=1 STANDIN_DEVICES='h100*2,mi300x*2' "$scratch/allocator" $platform
  errors=$("$scratch/callbacks" $platform 2>&1) || { echo "$errors" >&2 && exit 1; }
  diff <(echo "${errors/0x* did/POINTER did}") - <<<"strex: error: not freed: POINTER did not come from strex, or was freed already"
  PLATFORM=$platform python3 tests/module.py
  echo "ok: $platform"
done
