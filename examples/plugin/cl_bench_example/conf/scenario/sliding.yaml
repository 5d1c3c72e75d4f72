# All the images, moved further to the right in each task.
_target_: cl_bench_example.plugins.Sliding
setting: domain
pixels: [0, 3, 6]
validation: 0.0
