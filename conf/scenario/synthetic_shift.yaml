# @package _global_
# The shift of adult_shift on made-up data, where the gap should rise from 0 to 0.22.
defaults:
  - adult_shift
  - override /dataset: two_groups

scenario:
  name: synthetic_shift
