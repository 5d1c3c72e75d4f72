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
  # Without BatchNorm, raw colour pixels kill most hidden units. Other models bring their own scaling.
  normalize: ${for_models:[MLP,CNN],[0.5,0.25]}

budget:
  epochs: 5

train:
  batch_size: 32
  schedule: cosine
