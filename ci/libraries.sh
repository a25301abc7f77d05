#!/usr/bin/env bash
# Checks strex-blas and strex-collective against the vendors' headers and libraries, runs collectives
# under Open MPI and MPICH, and trains the data-parallel example.
. "$(dirname "$0")/lib.sh"

export STREX_VENDOR_DIR="${STREX_VENDOR_DIR:-$STREX_CI_CACHE/vendor}"
ci/vendor.sh --install libraries
cargo test --quiet --all-features --test libraries -- --ignored

cargo build --quiet --package strex --all-features --example digits --example digits-parallel
examples="${CARGO_TARGET_DIR:-target}/debug/examples"
export STREX_PLATFORM=host STREX_COLLECTIVE_TIMEOUT=120
alone=$("$examples/digits")

# learns_the_same RANKS COMMAND...: every loss is within 0.001 of one process's, and it reaches 95%.
learns_the_same() {
  local output
  output=$("${@:2}")
  grep "^training on $1 ranks" <<<"$output"
  grep -E '^accuracy (9[5-9]|100)\.' <<<"$output"
  paste <(grep '^epoch' <<<"$alone") <(grep '^epoch' <<<"$output") | awk '
    NF != 8 || ($4 - $8) ^ 2 > 0.001 ^ 2 { print "the losses differ: " $0; wrong = 1 }
    END { exit wrong || NR != 30 }'
}

mpi="$STREX_VENDOR_DIR/open-mpi"
learns_the_same 2 env LD_LIBRARY_PATH="$mpi/lib" "$mpi/bin/mpirun" --allow-run-as-root --oversubscribe \
  --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo -n 2 "$examples/digits-parallel"
# A violation loses the simulated card, so a run that ends is clean.
learns_the_same 4 env STREX_PLATFORM=sim STREX_SIM_DEVICES='h100*4' "$examples/digits-parallel"
