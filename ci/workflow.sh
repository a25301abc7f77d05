#!/usr/bin/env bash
# Checks the GitHub workflow with actionlint, which checks its shell commands with ShellCheck.
. "$(dirname "$0")/lib.sh"

tools=$(conda_env actionlint actionlint=1.7.12 shellcheck=0.11.0)/bin
"$tools/actionlint" -shellcheck "$tools/shellcheck" .github/workflows/*.yml
