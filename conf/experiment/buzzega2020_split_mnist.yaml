# @package _global_
# Buzzega et al. 2020, Sequential MNIST: one pass at batch 10, with a memory of 500.
defaults:
  - override /optimizer: sgd
  - override /scenario: split_mnist

scenario:
  setting: class
model:
  hidden: [100, 100]
optimizer:
  lr: "${by_strategy:{replay: 0.1, agem: 0.1},0.03}"
budget:
  min_steps: null
train:
  outputs: all
  batch_size: 10
  init: xavier

# Each applies when its strategy is chosen.
strategy:
  der: { alpha: 1.0, batch_size: 128 }
  derpp: { alpha: 1.0, beta: 0.5 }
