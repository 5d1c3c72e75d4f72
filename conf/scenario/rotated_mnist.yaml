# @package _global_
# All the digits, turned by one angle per task.
scenario:
  _target_: cl_bench.scenarios.Rotated
  name: rotated_mnist
  setting: domain
  angles: ${unless_set:scenario.tasks,[0,90,180]}
  tasks: null # a number: that many angles, drawn from the seed
  validation: 0.0
  samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
