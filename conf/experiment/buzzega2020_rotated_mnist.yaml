# @package _global_
# Buzzega et al. 2020, Rotated MNIST: 20 random angles, one pass, with a memory of 500.
defaults:
  - override /optimizer: sgd
  - override /scenario: rotated_mnist

scenario:
  angles: null
  tasks: 20
model:
  hidden: [100, 100]
optimizer:
  lr: "${by_strategy:{agem: 0.3},0.2}"
budget:
  min_steps: null
train:
  outputs: all
  init: xavier

# Each applies when its strategy is chosen.
strategy:
  der: { alpha: 0.5 }
  derpp: { alpha: 0.5, beta: 1.0 }
