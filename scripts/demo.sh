#!/usr/bin/env bash
# Installs bnnrun in .venv and trains the offline default.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh
.venv/bin/bnnrun train "$@"
