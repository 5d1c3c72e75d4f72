# @package _global_
# All the digits, with one shuffle of the pixels per task.
scenario:
  _target_: cl_bench.scenarios.Permuted
  name: permuted_mnist
  setting: domain
  tasks: 5
  validation: 0.0
  samples_per_task: null
  test_samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
  train_transform: null # such as [crop_and_flip,{colour_jitter:{brightness:0.25}}]
  eval_transform: null # such as [{resize:256},{centre_crop:224}]
