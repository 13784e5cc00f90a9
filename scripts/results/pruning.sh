#!/usr/bin/env bash
# Pruning a BGD network on Fashion-MNIST by both criteria. DATA holds FashionMNIST/raw, or gets it by download.
source "$(dirname "$0")/common.sh"
data="${1:?usage: pruning.sh DATA}"
bnnrun train method=bgd dataset=fashion-mnist "dataset.root=$data" model.hidden=200 "out=$OUT" name=bgd "${@:2}"
bnnrun prune "$OUT/bgd" -n 10
