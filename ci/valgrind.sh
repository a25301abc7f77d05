#!/usr/bin/env bash
# Runs the tests of the unsafe core and of the CPU backend under Valgrind, and the conformance suite on
# the CPU. A use after free, an overrun of a heap block or a use of an uninitialised value fails it.
#
# Valgrind takes a pool of device memory for one block, so it misses a kernel that overruns a buffer:
# ci/sanitizer.sh checks that. It does not follow child processes, most of which are C++ compilers.
. "$(dirname "$0")/lib.sh"

system_package valgrind valgrind

valgrind=(
  valgrind --quiet --error-exitcode=99
  # Leaks are not counted as errors, and the search for them at exit takes minutes.
  --leak-check=no
  # Valgrind runs one thread at a time. By default, a thread that spins can starve the one it waits for.
  --fair-sched=yes
  # At a barrier, a kernel switches to the stack of another of its threads. Valgrind takes a move of the
  # stack pointer for a switch only if it is larger than this. So this is half of one such stack, which
  # is also more than any frame takes.
  --max-stackframe=131072
)

# Code runs some thirty times slower here. These tests repeat, thousands of times, calls that other
# tests make too, and each would take from ten seconds to minutes.
too_slow=(
  # strex-bfc
  model::
  halves::blocks_stay_whole_while_others_use_the_heap
  # strex-device
  atomicity::
  cards::transfers_do_not_wait_for_another_cards_or_streams_staging
  faults::failing_each_call_of_random_programs
  graph_memory::graphs_in_a_pool_hold_what_the_largest_needs
  graph_memory::more_temporaries_than_can_be_packed
  memory::another_threads_failures_do_not_keep_a_request
  pinned::transfers_never_run_out_for_each_others_staging
  profile::the_arrows_of_random_jobs
  random::a_seed_gives_the_same_calls_every_time
)
# strex waits one second for another thread to release a dropped kernel, and then goes on without it.
# These tests need the release to end in that time, which is not certain at Valgrind's speed.
needs_real_time=(
  lifetimes::a_dropped_kernels_buffer_serves_a_request_that_needs_it
  lifetimes::a_kernel_that_owns_buffers_goes_with_the_last_handle
  lifetimes::a_request_waits_for_a_kernel_that_another_thread_is_dropping
  lifetimes::another_devices_dropped_kernel_gives_up_its_part_of_a_shared_cap
)
# These reserve as much address space as a whole simulated card has memory, which Valgrind refuses.
too_large=(
  growable::growing_waits_for_nothing_and_shrinking_only_for_the_pages_that_go
  growable::the_largest_lengths_are_out_of_memory
)
left_out=("${too_slow[@]}" "${needs_real_time[@]}" "${too_large[@]}")
export STREX_RANDOM_PROGRAMS=10 STREX_STRESS_ROUNDS=1

# Prints each test program's crate, target and path, with the largest crate first. The flags are those of
# `cargo xtask test`, so nothing is built after that has run.
test_programs() {
  cargo test --quiet --all-features --no-run --message-format=json-render-diagnostics | python3 -c '
import json, pathlib, sys
built = [m for m in map(json.loads, sys.stdin) if m.get("executable") and m["profile"]["test"]]
for crate in sys.argv[1:]:
    own = [m for m in built if pathlib.Path(m["manifest_path"]).parent.name == crate]
    if not own:
        sys.exit(f"{crate} has no test program")
    for message in own:
        print(crate, message["target"]["name"], message["executable"])
' strex-device strex-host strex-bfc strex-event
}
programs=$(test_programs)
strex=$(realpath "${CARGO_TARGET_DIR:-target}/debug/strex")

logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# start NAME FOLDER COMMAND...: runs the command under Valgrind in the background, once a core is free.
# Its log stays only if it fails.
start() {
  while [ "$(jobs -pr | wc -l)" -ge "$(nproc)" ]; do wait -n || true; done
  local log="$logs/$1"
  (
    cd "$2"
    if timeout 900 "${valgrind[@]}" "${@:3}" >"$log" 2>&1 </dev/null; then
      grep -iE '^skipped|[0-9] passed' "$log" | sed "s/^/$1: /"
      rm "$log"
    else
      echo "FAILED with status $?" >>"$log"
    fi
  ) &
}

STREX_PLATFORM=host start conformance . "$strex" check --time-limit 600
while read -r crate target program; do
  start "$crate $target" "crates/$crate" "$program" --test-threads=1 "${left_out[@]/#/--skip=}"
done <<<"$programs"
wait

shopt -s nullglob
failures=("$logs"/*)
[ ${#failures[@]} = 0 ] || { tail --verbose --lines=+1 "${failures[@]}" && exit 1; }
