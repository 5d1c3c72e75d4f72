# Upper confidence bounds.
_target_: cl_bench.online.learners.UCB
exploration: 2.0
discount: 1.0
