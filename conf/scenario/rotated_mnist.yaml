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
  test_samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
  train_transform: null # such as [crop_and_flip,{colour_jitter:{brightness:0.25}}]
  eval_transform: null # such as [{resize:256},{centre_crop:224}]
