#!/usr/bin/env bash
# BGD's two estimators on Fashion-MNIST. DATA holds FashionMNIST/raw, or gets it by download.
source "$(dirname "$0")/common.sh"
data="${1:?usage: estimators.sh DATA}"
sweep method=bgd method.estimator=local,weights seed=0,1,2 'name=${method.estimator}-${seed}' dataset=fashion-mnist \
    "dataset.root=$data" model.hidden=200 trainer.epochs=5 trainer.draws=20 "${@:2}"
bnnrun report "$OUT" -o "$OUT/report"
