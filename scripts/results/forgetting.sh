#!/usr/bin/env bash
# Streams of Fashion-MNIST, with the defaults. DATA holds FashionMNIST/raw, or gets it by download.
source "$(dirname "$0")/common.sh"
data="${1:?usage: forgetting.sh DATA}"
shared=(dataset=fashion-mnist "dataset.root=$data" seed=0,1,2 "${@:2}")
sweep method=bgd,sgd dataset.stream=permuted "${shared[@]}"
sweep method=bgd,sgd dataset.stream=split trainer.replay=500 "${shared[@]}"
sweep method=bgd dataset.stream=split "${shared[@]}"
long=(dataset.stream=permuted dataset.tasks=50 dataset.limit=12000 trainer.epochs=1 trainer.draws=4 "${shared[@]}")
sweep method=bgd method.memory=null,1000 "${long[@]}"
sweep method=sgd method.schedule=constant method.lr=0.001 "${long[@]}"
bnnrun report "$OUT" -o "$OUT/report" --columns val_accuracy,mean_accuracy,last_accuracy,forgetting
