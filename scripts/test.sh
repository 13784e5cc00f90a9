#!/usr/bin/env bash
# Installs bnnrun with its development tools in .venv, then lints, checks types and runs the tests.
# Arguments go to pytest: -m exhaustive repeats the slowest tests with each of the other methods.
set -euo pipefail
cd "$(dirname "$0")/.."
# Compiling all of every package takes a minute. Only what the tests import is compiled, once.
unset PYTHONDONTWRITEBYTECODE
bash scripts/setup.sh "[dev]" --no-compile
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy &  # it takes one core, so the tests start beside it
types=$!
OMP_NUM_THREADS=1 .venv/bin/pytest -q -n 2 --dist worksteal "$@"
wait "$types"
