# @package _global_
# CIFAR-10 in five tasks of two classes, with crops and flips.
defaults:
  - split
  - override /dataset: cifar10
  - override /model: slim_resnet18

scenario:
  name: split_cifar10
  augment: true

budget:
  epochs: 5

train:
  batch_size: 32
  schedule: cosine
