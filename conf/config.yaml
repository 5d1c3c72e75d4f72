defaults:
  - run
  - _self_
  - dataset: mnist
  - model: mlp
  - optimizer: adam
  - strategy: naive
  - metrics: [accuracy, forgetting, fairness, cost]
  # After the groups above, so that a scenario can choose among them.
  - scenario: split_mnist
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data_dir: null # null: CL_BENCH_DATA_DIR, else the user's cache folder
download: true
objective: null # the metric to tune; null: final_accuracy in the class setting, else average_accuracy

# The scenario's budget per task. It applies while train.epochs and train.steps are both null.
budget:
  epochs: 1
  min_steps: 100

train:
  epochs: null
  steps: null
  min_steps: null # a task gets at least this many steps
  batch_size: 128 # new samples; replayed ones come on top
  eval_batch_size: null # null: chosen from the model's size
  eval_every: null # steps between evaluations within a task
  keep_optimizer: true # false: momentum and moments start afresh with each task
  schedule: constant # or cosine, or milestones; within each task
  milestones: null # the epochs at which the rate is multiplied by gamma
  gamma: null # null: 0.1
  warmup_epochs: null # of a linear rise to the full rate
  warmup_steps: null
  # What differs in the first task. null: as in the others.
  first:
    epochs: null
    steps: null
    batch_size: null
    lr: null
    momentum: null
    weight_decay: null
    schedule: null
    milestones: null
    gamma: null
    warmup_epochs: null
    warmup_steps: null
  validation: null # a share of each task that is held out for callbacks; the test set is still what is reported
  head: null # null: linear; cosine; growing
  outputs: null # seen: outputs of tasks still to come stay out of the loss; all; null: what suits the method
  init: default # xavier: Xavier-uniform weights and zero biases
  classifier: null # null: found in your module; none: it returns features; legacy: as version 0.1.0 read it
  checkpoint_seconds: 60 # between checkpoints within a task

trainer:
  accelerator: auto
  devices: 1
  precision: 32-true
  gradient_clip_val: null
  callbacks: []
