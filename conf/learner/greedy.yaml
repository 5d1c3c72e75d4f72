# Always the best mean so far.
_target_: cl_bench.online.learners.Greedy
discount: 1.0
