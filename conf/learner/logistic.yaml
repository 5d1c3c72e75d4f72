# Online logistic regression.
_target_: cl_bench.online.learners.Logistic
step: 0.05
