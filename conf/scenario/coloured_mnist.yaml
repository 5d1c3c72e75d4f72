# @package _global_
# Low or high digits in red or green, where the tie of colour to label changes between tasks.
scenario:
  _target_: cl_bench.scenarios.Coloured
  name: coloured_mnist
  setting: domain
  ties: [0.5, 0.95, 0.05]
  validation: 0.0
  samples_per_task: null
  test_samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
  train_transform: null # such as [crop_and_flip,{colour_jitter:{brightness:0.25}}]
  eval_transform: null # such as [{resize:256},{centre_crop:224}]
