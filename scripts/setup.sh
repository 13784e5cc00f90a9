#!/usr/bin/env bash
# Makes .venv and installs bnnrun in it with the given extras, such as "[dev]", unless that is already done.
# Further arguments go to pip.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
stamp=".venv/installed${1:-}"
if ! cmp -s pyproject.toml "$stamp"; then
    .venv/bin/pip install --editable ".${1:-}" "${@:2}"
    cp pyproject.toml "$stamp"
fi
