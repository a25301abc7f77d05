#!/usr/bin/env bash
# Installs the wheel in a new virtual environment, and uses it as a PyTorch user would: the command
# on a snapshot and on a profile that PyTorch writes, and strex_torch over a stand-in driver.
# The wheel has debug builds, so that what ci/runner.sh and ci/capi.sh built is used again.
. "$(dirname "$0")/lib.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset STREX_CAPI_LIBRARY PYTHONPATH

wheel=$(cargo xtask wheel --debug)
python3 -m venv "$scratch/env"
tools=$scratch/env/bin
"$tools/pip" install --quiet --disable-pip-version-check --no-index "$wheel"

"$tools/strex" report crates/strex-cli/tests/release/snapshot.pickle -o "$scratch/report.html"
grep -q 'This job' "$scratch/report.html"
"$(pytorch_env)/bin/python" crates/strex-cli/tests/traces/torch_profile.py "$tools/strex" "$scratch"

# `install` is given no library here, so the module has to find the one in the wheel.
standins=$(cargo xtask standins)
eval "$standins"
cp crates/strex-capi/{tests/module.py,python/compare_training.py} "$scratch"
PLATFORM=cuda STREX_MEMORY_CAP=64MiB "$tools/python" "$scratch/module.py" Module.test_statistics_and_trim
