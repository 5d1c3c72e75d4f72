# @package _global_
# A class split whose tasks fade into each other, with no boundaries.
defaults:
  - split

scenario:
  _target_: cl_bench.scenarios.Blurry
  name: blurry
  setting: class
  blur: 0.5 # in task lengths
