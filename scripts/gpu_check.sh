#!/usr/bin/env bash
# Runs the CUDA tests and the benchmark, and writes what they print to a file (default: gpu_check.txt).
set -euo pipefail
report="$(realpath "${1:-gpu_check.txt}")"
cd "$(dirname "$0")/.."
bash scripts/setup.sh "[dev]"
.venv/bin/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA GPU here.')"
{
    status=0
    .venv/bin/pytest -q tests/test_cuda.py || status=1
    .venv/bin/python scripts/benchmark.py bgd ibnn predict batches memory --rounds 5 || status=1
    .venv/bin/python scripts/benchmark.py ibnn --rounds 5 --set trainer.precision=bf16 || status=1
    exit $status
} 2>&1 | tee "$report"
