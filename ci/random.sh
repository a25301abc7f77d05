#!/usr/bin/env bash
# Runs 10,000 seeded random programs on the simulator, where `cargo xtask test` runs a few hundred.
. "$(dirname "$0")/lib.sh"

STREX_RANDOM_PROGRAMS=10000 cargo test --all-features --test it random::random_programs
