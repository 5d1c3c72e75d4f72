# @package _global_
# All the digits, with one shuffle of the pixels per task.
scenario:
  _target_: cl_bench.scenarios.Permuted
  name: permuted_mnist
  setting: domain
  tasks: 5
  validation: 0.0
  samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
