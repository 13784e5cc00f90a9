#!/usr/bin/env bash
# All methods with cnn on CIFAR-10 for six epochs, with one run on each core.
# DATA holds cifar-10-batches-py, or gets it by download. A cifar100.npz there stands in for torchvision's CIFAR-100.
source "$(dirname "$0")/common.sh"
data="${1:?usage: cifar10.sh DATA}"
against=cifar100
[ ! -f "$data/cifar100.npz" ] || against="$data/cifar100.npz"
sweep "method=$METHODS" model=cnn "dataset.root=$data" trainer.epochs=6 'name=${method.name}' "${@:2}"
bnnrun ood "$OUT" --limit 1000 --against "$against"
bnnrun report "$OUT" -o "$OUT/report"
