# Exponential weights that can unlearn a leader.
_target_: cl_bench.online.learners.FixedShare
rate: null
share: null
