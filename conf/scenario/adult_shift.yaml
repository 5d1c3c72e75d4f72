# @package _global_
# A representative phase, then one in which a group's positive examples are rare.
defaults:
  - override /dataset: adult
  - override /model: linear

scenario:
  _target_: cl_bench.scenarios.GroupShift
  name: adult_shift
  setting: domain
  rare_group: null # null: the second largest group
  removed: 0.75
  validation: 0.0
  samples_per_task: null
  test_samples_per_task: null

budget:
  epochs: 5

optimizer:
  lr: 0.02

train:
  schedule: cosine
