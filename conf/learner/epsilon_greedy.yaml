# Greedy, with a share of uniform exploration.
_target_: cl_bench.online.learners.EpsilonGreedy
epsilon: 0.1
discount: 1.0
