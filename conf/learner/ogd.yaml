# Projected online gradient descent.
_target_: cl_bench.online.learners.OGD
schedule: sqrt # or constant, strongly_convex
step: null
restart_every: null
