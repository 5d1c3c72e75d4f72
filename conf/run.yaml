# What both tracks share.
seed: 0
output_dir: outputs
resume: false # true: continue or skip the same run in output_dir; or a run's folder
figures: true
quiet: false
threads: null # null: PyTorch's choice, or in a sweep a worker's share of the cores
workers: null # of a sweep; null: one per GPU, or per core

wandb:
  mode: auto
  project: null # null: WANDB_PROJECT, else cl_bench
  entity: null
  tags: []

# Each run makes a folder of its own, so Hydra needs none.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y%m%d-%H%M%S-%f}
    subdir: .
  callbacks:
    sweep:
      _target_: cl_bench.cli.sweep.SweepStart
