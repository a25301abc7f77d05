#!/usr/bin/env bash
# Replays the shared traces and snapshots against their known figures, and checks reports in Chromium.
. "$(dirname "$0")/lib.sh"

: "${STREX_SHARED_DIR:?set it to the folder that holds data/traces and data/snapshots}"
cargo test -p strex-cli --test traces -- --ignored

system_package chromium chromium
python="$(python_env playwright playwright==1.66.1)/bin/python"
"$python" crates/strex-cli/tests/traces/page.py "${CARGO_TARGET_DIR:-target}/debug/strex" "$STREX_SHARED_DIR"
