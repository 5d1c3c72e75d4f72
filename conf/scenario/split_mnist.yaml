# @package _global_
# The ten digits, two at a time.
defaults:
  - split

scenario:
  name: split_mnist
