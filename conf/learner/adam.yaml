# Adam.
_target_: cl_bench.online.learners.Adam
step: 0.01
momentum: 0.9
decay: 0.999
