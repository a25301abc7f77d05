#!/bin/bash
# Checks the description finder against strings that people posted in public.
. "$(dirname "$0")/lib.sh"

: "${STREX_SHARED_DIR:?set it to the folder that holds data/descriptions.jsonl}"
cargo test -p strex-desc --test it -- --ignored
