# Exponential weights.
_target_: cl_bench.online.learners.Hedge
rate: null
