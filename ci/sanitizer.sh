#!/usr/bin/env bash
# Tests the sanitizer and debugging with GCC and with Clang. Then runs the conformance suite under the
# sanitizer, which must find nothing.
. "$(dirname "$0")/lib.sh"

system_package clang++ clang
system_package gdb gdb
tests=(cargo test --quiet --all-features --test sanitizer --)
CXX=g++ "${tests[@]}" --ignored gdb_stops
CXX=clang++ "${tests[@]}" --include-ignored --skip under_gdb

export STREX_SANITIZE=1
CXX=g++ STREX_PLATFORM=host "${CARGO_TARGET_DIR:-target}/debug/strex" check
CXX=clang++ STREX_PLATFORM=sim STREX_SIM_DEVICES='mi300x*2' "${CARGO_TARGET_DIR:-target}/debug/strex" check
