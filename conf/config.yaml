# Later entries win, and the command line wins over all of them.
defaults:
  - _self_
  - likelihood: auto
  - method: bgd  # ibnn for your own data
  - dataset: x3-regression  # cifar10 for an image model
  - model: mlp  # tabular for a table or feature rows, pretrained for a folder of images
  - optional pairing: ${method}_${model}
  - optional recipe: ${method}_${model}_${dataset}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
name: null  # METHOD-MODEL-DATASET-seedN-HASH
out: experiments
reset: false
device: auto

dataset:
  root: null  # $BNNRUN_DATA, else the user's cache folder
  seed: 0
  val_fraction: 0.1
  limit: null
  stream: null  # permuted or split, for continual learning
  tasks: 5

model:
  dropout: 0.0

likelihood:
  noise: null  # of a Gaussian: output, residual or a value; null follows the method
  mean_weight: 1.0  # of a number's squared error beside its NLL, where the noise varies between rows
  damping: 0.0  # there, a mean's gradient is multiplied by its noise to this power
  smoothing: 0.0  # the share of a class's label that training spreads over all classes
  calibrate: true

trainer:
  epochs: null  # null follows the size of the data
  batch_size: null
  budget: null  # about the steps that 10,000 rows get, where epochs is null
  max_steps: null
  accumulate: 1
  draws: 64
  mirror: false  # each draw averages its outputs for an image and its mirror image
  replay: 0  # on a stream: past examples that are kept, and mixed into each batch
  folds: 1  # cross-fitted copies; auto for your own data
  keep_best: false
  checks: null  # on held-out rows in a fold, about; null is every epoch
  average: null  # the share of the run over which the weights are averaged
  patience: auto  # epochs without improvement before training winds down; null runs them all
  precision: auto  # bf16 for a built-in image network on hardware that has it; or fp32, bf16, bf16-training
  threads: auto  # one for a small network
  compile: false
  processes: 1
  checkpoint_every: null  # epochs; null is every epoch, unless that would cost over 5% of the run
  checkpoint_minutes: 3.0
  log_every: 100
  tensorboard: false

hydra:
  run:
    dir: .
  output_subdir: null
  job:
    name: bnnrun
    chdir: false
  help:
    app_name: bnnrun train
    template: |
      usage: bnnrun train [RUN/config.json [--trust-code]] [KEY=VALUE ...] [--config-dir DIR] [-m] [--cfg job --resolve]

      Train one run, or with -m one for each combination of comma-separated values.
      The same command again resumes an unfinished run.

      == Groups: choose with GROUP=NAME. Pairings are applied by themselves. ==

      $APP_CONFIG_GROUPS
      == Settings: change with KEY=VALUE, such as trainer.epochs=5 ==

      $CONFIG
