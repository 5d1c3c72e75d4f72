# @package _global_
# Any Avalanche benchmark, named by dataset.benchmark.
defaults:
  - given
  - override /dataset: avalanche

scenario:
  name: avalanche
