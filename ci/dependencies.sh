#!/usr/bin/env bash
# Checks the licences, sources and versions of both workspaces' dependencies against deny.toml, and
# that both lock files are up to date. It leaves out security advisories, which need a live database.
. "$(dirname "$0")/lib.sh"

tools=$(conda_env cargo-deny cargo-deny=0.19.0)/bin
status=0
for manifest in Cargo.toml crates/burn/Cargo.toml; do
  echo "$manifest"
  # The workspaces share the rules, so each has no use for a few of them. A crate whose manifest
  # names no licence is judged by its licence file.
  "$tools/cargo-deny" --manifest-path "$manifest" --workspace --locked check --config "$PWD/deny.toml" \
    --allow license-not-encountered --allow license-exception-not-encountered \
    --allow no-license-field licenses sources bans || status=1
done
exit $status
