#!/usr/bin/env bash
# UCI regression with the defaults, on the first five standard splits for every method, and all 20 for ibnn.
# DATA holds NAME.csv, whose last column is the target, and NAME.test-rows.json, a list of row numbers a split.
source "$(dirname "$0")/common.sh"
data="${1:?usage: uci.sh DATA}"
for name in concrete energy yacht power; do
    target="$(python "$(dirname "$0")/split_uci.py" "$data/$name.csv" "$OUT/splits")"
    # Each job fills in its own seed, and so takes that split's files.
    split="$OUT/splits/\${seed}/$name"
    files=(dataset=table "dataset.path=$split.csv" "dataset.test_path=$split-test.csv" "dataset.target=$target")
    sweep "method=$METHODS" "seed=range(5)" "${files[@]}" "${@:2}"
    sweep method=ibnn "seed=range(5,20)" "${files[@]}" "${@:2}"
done
python "$(dirname "$0")/tabulate.py" "$OUT" --seeds 5
python "$(dirname "$0")/tabulate.py" "$OUT"
