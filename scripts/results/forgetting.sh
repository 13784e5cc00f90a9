#!/usr/bin/env bash
# Five permuted Fashion-MNIST tasks. DATA holds FashionMNIST/raw, or gets it by download.
source "$(dirname "$0")/common.sh"
data="${1:?usage: forgetting.sh DATA}"
stream=(dataset=fashion-mnist "dataset.root=$data" dataset.stream=permuted dataset.tasks=5 model.hidden=200
    trainer.epochs=2 trainer.batch_size=128 trainer.draws=20 "${@:2}")
sweep method=bgd method.sigma0=0.08 method.eta=0.4 model.init=he seed=0,1,2 "${stream[@]}"
sweep method=sgd method.optimizer=sgd method.weight_decay=0 method.schedule=constant,decay \
    method.lr=0.001,0.003,0.01 model.init=he seed=0,1,2 "${stream[@]}"
sweep method=bgd method.sigma0=0.06 seed=0,1,2 "${stream[@]}"
sweep method=bgd method.sigma0=0.06 method.estimator=weights seed=0 "${stream[@]}"
bnnrun report "$OUT" -o "$OUT/report"
