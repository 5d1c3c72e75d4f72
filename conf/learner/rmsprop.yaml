# RMSProp.
_target_: cl_bench.online.learners.RMSProp
step: 0.01
decay: 0.99
