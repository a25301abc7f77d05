#!/usr/bin/env bash
# Checks that every published crate, with all its features, still has the API of the last release.
# With --can-run, it only checks that this clone has the release's commit, which a shallow one lacks.
. "$(dirname "$0")/lib.sh"

release=0f7a1de18ee59ec5c7d8f19a1556d614343e13ac
# This version must be able to read the JSON that the toolchain's rustdoc writes.
checker=0.51.0

if ! git cat-file -e "$release^{commit}"; then
  echo "this clone lacks the released commit $release; run git fetch --unshallow"
  exit 1
fi
[ "${1:-}" != --can-run ] || exit 0

# Optimising the checker takes far longer than it saves.
tool="$STREX_CI_CACHE/semver-checks-$checker"
[ -x "$tool/bin/cargo-semver-checks" ] ||
  env -u CARGO_TARGET_DIR cargo install --quiet --locked --debug --root "$tool" \
    --config 'profile.dev.debug=false' --config 'profile.dev.package."*".opt-level=0' \
    --config 'profile.dev.package."*".debug-assertions=false' "cargo-semver-checks@$checker"

work=$(realpath -m "${CARGO_TARGET_DIR:-target}/api")
released="$work/$release"
mkdir -p "$released/source"
git archive "$release" | tar -x -C "$released/source"

# The two workspaces have crates of the same names, so they cannot share a target folder.
python3 ci/release/link.py "$released/source" "$released"
python3 ci/release/link.py . "$work/today"

status=0
# Both sides have one version number, so the kind of release is given.
"$tool/bin/cargo-semver-checks" semver-checks --release-type minor \
  --baseline-rustdoc "$released/api.json" --current-rustdoc "$work/today/api.json" || status=1
python3 ci/release/signatures.py "$released/api.json" "$work/today/api.json" || status=1
exit $status
