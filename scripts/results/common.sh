# Sourced by the scripts beside it. Each takes its data folder first; further arguments go to `bnnrun train`.
set -euo pipefail
OUT="${OUT:-experiments/$(basename "$0" .sh)}"
METHODS=ensemble,vi,bgd,ivon,ibnn,swag,laplace,dropout,sgd  # the slowest first

# Runs a sweep with one job on each core. It needs the joblib extra.
sweep() {
    OMP_NUM_THREADS=1 bnnrun train -m hydra/launcher=joblib "out=$OUT" "$@"
}
