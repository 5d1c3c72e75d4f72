# @package _global_
# The tasks that the data set's own task column gives.
scenario:
  _target_: cl_bench.scenarios.Given
  name: given
  setting: null # null: chosen from the data
  task_order: null # the tasks' names, or file; null: the order that the names state
  validation: 0.0
  samples_per_task: null
  test_samples_per_task: null
  normalize: null # [mean, std], applied to pixels in 0..1
  augment: false
  train_transform: null # such as [crop_and_flip,{colour_jitter:{brightness:0.25}}]
  eval_transform: null # such as [{resize:256},{centre_crop:224}]
