#!/usr/bin/env bash
# A crate outside the checkout uses `strex run` under cargo test and cargo-nextest, on simulated
# cards. Its configuration and its first test file are cut out of docs/testing.md.
. "$(dirname "$0")/lib.sh"

root=$PWD
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$root/target}"
cargo build --quiet --package strex-cli
CARGO_TARGET_DIR=$(realpath "$CARGO_TARGET_DIR")
PATH="$CARGO_TARGET_DIR/debug:$PATH:$STREX_CI_CACHE/nextest/bin"
if ! cargo nextest --version >/dev/null 2>&1; then
  cargo install --quiet --locked --debug --root "$STREX_CI_CACHE/nextest" cargo-nextest@0.9.143
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp Cargo.lock rust-toolchain.toml "$scratch"
cd "$scratch"
mkdir .cargo .config tests

# Each of these is the code block whose first line is a comment with the file's name.
for file in .cargo/config.toml .config/nextest.toml tests/softmax.rs; do
  awk -v file="$file" '/^```/ { on = 0 } on; NF == 2 && $2 == file { on = 1 }' \
    "$root/docs/testing.md" >"$file"
  [ -s "$file" ]
done

cat >Cargo.toml <<EOF
[package]
name = "scratch"
edition = "2024"

[dev-dependencies]
strex = { path = "$root/crates/strex", features = ["sim"] }
strex-test = { path = "$root/crates/strex-test" }

[profile.dev]
debug = false

[workspace]
EOF

# The same test in two binaries, of which the configuration names one.
tee tests/big_model.rs >tests/over_cap.rs <<'EOF'
#[test]
fn holds_three_gibibytes() -> strex::Result<()> {
    assert_eq!(strex::runtime()?.devices().len(), 1);
    strex::open(0)?.stream().alloc::<u8>(3 << 30).map(drop)
}
EOF

cat >tests/crash.rs <<'EOF'
#[test]
fn aborts() {
    std::process::abort();
}

#[test]
fn survives() -> strex::Result<()> {
    strex::open(0).map(drop)
}
EOF

unset "${!TF_@}" "${!STREX_@}" CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
export STREX_PLATFORM=sim STREX_SIM_DEVICES='mi300x*2' STREX_LOCK_DIR="$scratch/locks"
export TF_TESTS_PER_GPU=1 CARGO_TERM_COLOR=never
ulimit -c 0

# expect pass|fail PATTERN... -- COMMAND...: the command ends so, and prints every pattern.
expect() {
  local wanted=$1 outcome=pass patterns=() pattern
  shift
  while [ "$1" != -- ]; do
    patterns+=("$1")
    shift
  done
  shift
  "$@" >log 2>&1 || outcome=fail
  for pattern in "${patterns[@]}"; do
    grep -Eq -- "$pattern" log || outcome="print no '$pattern'"
  done
  if [ "$outcome" != "$wanted" ]; then
    cat log >&2
    echo "'$*' should $wanted, but did $outcome" >&2
    exit 1
  fi
  echo "ok: $*"
}

skipped='SKIPPED hopper_only: needs a CUDA GPU of capability 9.0'
capped='TF_PER_DEVICE_MEMORY_LIMIT_MB.*strex run --memory'
for harness in test 'nextest run'; do
  read -ra run <<<"cargo $harness"
  expect pass "$skipped" holds_three -- "${run[@]}" --test softmax --test big_model
  expect fail "$capped" -- "${run[@]}" --test over_cap
  expect fail 'STREX_FAIL_ON_SKIP is set' -- env STREX_FAIL_ON_SKIP=1 "${run[@]}" --test softmax
  expect pass 'SKIPPED probabilities.*needs a GPU' -- \
    env STREX_PLATFORM=host "${run[@]}" --test softmax
done
expect fail 'SIGABRT.*aborts' 'PASS.*survives' -- cargo nextest run --no-fail-fast --test crash

# One test, by name.
sed -i 's/big_model=/holds_three_gibibytes=/' .cargo/config.toml
expect pass 'PASS.*holds_three' -- cargo nextest run --test over_cap
expect pass '1 passed' -- cargo test --test over_cap holds_three_gibibytes
