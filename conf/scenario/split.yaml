# @package _global_
# The classes of any data set, split into tasks.
scenario:
  _target_: cl_bench.scenarios.ClassSplit
  name: split
  setting: task
  tasks: 5 # or class counts, such as [4,3,3]
  shuffle_classes: false
  class_order: null
  validation: 0.0
  samples_per_task: null
  test_samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
  augment: false
  train_transform: null # such as [crop_and_flip,{colour_jitter:{brightness:0.25}}]
  eval_transform: null # such as [{resize:256},{centre_crop:224}]
