#!/usr/bin/env bash
# iBNN beside the plain network at equal training time, on all of CIFAR-10 and on 4,000 images, with one run on each core.
# DATA holds cifar-10-batches-py and FashionMNIST/raw, or gets them by download. A cifar100.npz there stands in for
# torchvision's CIFAR-100.
source "$(dirname "$0")/common.sh"
data="${1:?usage: quicknet.sh DATA}"
against=cifar100
[ ! -f "$data/cifar100.npz" ] || against="$data/cifar100.npz"
shared=(model=quicknet "dataset.root=$data" seed=0,1,2 "${@:2}")
few=(dataset.limit=4000 trainer.batch_size=128 likelihood.smoothing=0 "${shared[@]}")
sweep method=ibnn,sgd 'name=all-${method.name}-${seed}' "${shared[@]}"
sweep method=sgd trainer.epochs=40 'name=few-sgd-${seed}' "${few[@]}"
sweep method=ibnn trainer.epochs=32 'name=few-ibnn-${seed}' "${few[@]}"
sweep method=ibnn trainer.epochs=32 method.entropy=8 method.variational_lr_per_component=0.003 \
    'name=few-entropy-${seed}' "${few[@]}"
bnnrun ood "$OUT" --limit 500 --corruptions --against "$against" fashion-mnist
bnnrun report "$OUT" -o "$OUT/report"
