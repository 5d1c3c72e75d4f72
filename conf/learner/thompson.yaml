# Thompson sampling.
_target_: cl_bench.online.learners.Thompson
discount: 1.0
