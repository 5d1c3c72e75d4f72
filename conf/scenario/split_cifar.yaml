# @package _global_
# Another name for split_cifar10.
defaults:
  - split_cifar10
