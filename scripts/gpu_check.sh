#!/usr/bin/env bash
# Runs the CUDA tests, then times the steps, within eight minutes. What they print also goes to a file (default:
# gpu_check.txt). It installs nothing: $PYTHON, or else .venv's or python3, needs bnnrun's dependencies and pytest.
set -euo pipefail
report="$(realpath "${1:-gpu_check.txt}")"
cd "$(dirname "$0")/.."
python="${PYTHON:-$([ -x .venv/bin/python ] && echo .venv/bin/python || echo python3)}"
names="$(mktemp -d)"
trap 'rm -r "$names"' EXIT
ln -s "$PWD/conf" "$names/bnnrun_conf"
export PYTHONPATH="$PWD:$names${PYTHONPATH:+:$PYTHONPATH}"
"$python" -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch finds no CUDA GPU here.')"

within() {
    timeout -k 3 "$1" "$python" "${@:2}" || { echo "Failed, or took over $1 s: ${*:2}"; status=1; }
}
{
    status=0
    within 190 -m pytest -q tests/test_cuda.py
    within 180 scripts/benchmark.py k48 --rounds 5
    within 85 scripts/benchmark.py bgd ibnn-vgg16 draws batches --rounds 3
    exit $status
} 2>&1 | tee "$report"
