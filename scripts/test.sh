#!/usr/bin/env bash
# Installs bnnrun with its development tools in .venv, then lints, checks types and runs the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh "[dev]"
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy &  # it takes one core, so the tests start beside it
types=$!
OMP_NUM_THREADS=1 .venv/bin/pytest -q -n 2 --dist worksteal "$@"
wait "$types"
