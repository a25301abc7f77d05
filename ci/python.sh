#!/usr/bin/env bash
# ruff on all Python in the repository, and mypy on all of it but the tests.
. "$(dirname "$0")/lib.sh"

tools=$(python_env python-lint ruff==0.17.8 mypy==2.5.0)/bin
"$tools/ruff" check --no-cache
"$tools/ruff" format --no-cache --diff

mapfile -t sources < <(git ls-files --cached --others --exclude-standard '*.py' ':!*/tests/*')
"$tools/mypy" --cache-dir "$STREX_CI_CACHE/mypy" "${sources[@]}"
