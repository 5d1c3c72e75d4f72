# @package _global_
# CIFAR-100 in ten tasks of ten classes, with crops and flips.
defaults:
  - split
  - override /dataset: cifar100
  - override /model: slim_resnet18

scenario:
  name: split_cifar100
  tasks: 10
  augment: true

budget:
  epochs: 5

train:
  batch_size: 32
  schedule: cosine
