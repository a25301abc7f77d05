#!/usr/bin/env bash
# Checks that the `tensorflow` policy puts every block where the real TensorFlow does.
. "$(dirname "$0")/lib.sh"

STREX_TF_REPLAY="$(ci/peer.sh tensorflow)"
export STREX_TF_REPLAY
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

# Random programs on a device that refuses, which `strex replay` has no flag for.
cargo test --quiet -p strex-bfc --test it -- --ignored tensorflow

cargo build --quiet -p strex-cli
strex="${CARGO_TARGET_DIR:-target}/debug/strex"
switch=(off on)
failures=0
collections=0

# compare TRACE LIMIT GROWTH GC: leaves TensorFlow's placements in $work/theirs.
compare() {
  "$STREX_TF_REPLAY" --mode place --limit "$2" --growth "$3" --gc "$4" "$1" \
    >"$work/theirs" 2>"$work/log" || { cat "$work/log" >&2 && exit 1; }
  # Status 1 says that memory ran out, as it is meant to in some of these runs.
  "$strex" replay "$1" --placements --policy tensorflow --limit "$2" \
    --growth "${switch[$3]}" --gc "${switch[$4]}" >"$work/ours" 2>"$work/log" ||
    [ $? = 1 ] || { cat "$work/log" >&2 && exit 1; }
  local name="${1##*/}, limit $2, growth ${switch[$3]}, gc ${switch[$4]}"
  if [ ! -s "$work/theirs" ] || ! diff "$work/theirs" "$work/ours" >"$work/diff"; then
    echo "$name: placements differ (< TensorFlow, > strex)" >&2
    head "$work/diff" "$work/log" >&2
    exit 1
  fi
  local refused
  refused="$(grep -c ' OOM$' "$work/theirs" || true)"
  failures=$((failures + refused))
  echo "$name: $(wc -l <"$work/theirs") placements match, $refused of them out of memory"
}

for trace in "$STREX_SHARED_DIR"/data/traces/*.trace; do
  peak="$(awk '$1 == "a" { live += size[$2] = $3; if (live > peak) peak = live }
               $1 == "f" { live -= size[$2] } END { printf "%.0f", peak }' "$trace")"
  compare "$trace" $((peak * 5 / 4)) 0 0
  compare "$trace" $((1 << 37)) 1 0
  compare "$trace" $((peak * 3 / 4)) 1 0
  mv "$work/theirs" "$work/uncollected"
  compare "$trace" $((peak * 3 / 4)) 1 1
  cmp -s "$work/theirs" "$work/uncollected" || collections=$((collections + 1))
done

echo "$failures requests ran out of memory; collection changed the placements of $collections traces"
[ "$failures" -gt 0 ] && [ "$collections" -gt 0 ]
