#!/usr/bin/env bash
# y = x³ over 20 data sets, and digits, with default settings. It needs no data.
source "$(dirname "$0")/common.sh"
sweep method=bgd,ibnn "dataset.seed=range(20)" "$@"
sweep "method=$METHODS" dataset=digits "$@"
python "$(dirname "$0")/tabulate.py" --median "$OUT"
