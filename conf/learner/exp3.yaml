# Exponential weights on estimated losses.
_target_: cl_bench.online.learners.EXP3
rate: null
