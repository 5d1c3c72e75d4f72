# @package strategy.shrink
# Scales the weights down at each boundary.
_target_: cl_bench_example.plugins.Shrink
factor: 0.9
