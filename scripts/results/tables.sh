#!/usr/bin/env bash
# Users' tables with only a path and a target. DATA holds tables/{penguins_raw,mpg}.csv and uci/NAME.csv.
source "$(dirname "$0")/common.sh"
data="${1:?usage: tables.sh DATA}"
for table in tables/penguins_raw:Species tables/mpg:mpg uci/concrete:strength uci/energy:heating_load uci/power:output; do
    sweep method=ibnn,bgd dataset=table "dataset.path=$data/${table%:*}.csv" "dataset.target=${table#*:}" \
        "dataset.seed=range(5)" "${@:2}"
done
bnnrun report "$OUT" -o "$OUT/report"
