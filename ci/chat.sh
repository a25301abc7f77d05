#!/usr/bin/env bash
# Lints and tests strex-chat, runs it on the emulated card, and compares its tokens on the real model
# with those of transformers.
# Usage: ci/chat.sh [--bench [ARGUMENT...]]. With --bench, it only times decoding against PyTorch.
. "$(dirname "$0")/lib.sh"

export HF_HOME="${HF_HOME:-$STREX_CI_CACHE/huggingface}" HF_HUB_DISABLE_PROGRESS_BARS=1
target="${CARGO_TARGET_DIR:-target}"

if [ "${1:-}" = --bench ]; then
  cargo build --release --package strex-chat
  tools=$(pytorch_env)/bin
  exec "$tools/python" crates/strex-chat/python/bench.py "$target/release/strex-chat" "${@:2}"
fi

pytorch_env >/dev/null & # It installs while Cargo builds.
trap wait EXIT

# A release build takes twice as long, so only the crates that do the arithmetic are optimised.
# Clippy is the compiler, because `cargo clippy` would go through all the dependencies again.
chat=(--quiet --package strex-chat --config 'build.rustc-workspace-wrapper="clippy-driver"')
for crate in strex-blas matrixmultiply; do
  chat+=(--config "profile.dev.package.$crate.opt-level=3")
done
cargo rustc "${chat[@]}" --profile test --bin strex-chat -- --deny warnings \
  --deny clippy::disallowed_methods --deny clippy::print_stdout --deny clippy::print_stderr
cargo rustc "${chat[@]}" --test chat -- --deny warnings
cargo test "${chat[@]}" --test chat
env -u ROCM_PATH cargo xtask on-emulator -- cargo test "${chat[@]}" --test chat -- --ignored
tools=$(pytorch_env)/bin
STREX_PLATFORM=host "$tools/python" crates/strex-chat/python/compare.py "$target/debug/strex-chat"
