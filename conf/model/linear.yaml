# No hidden layer: logistic regression.
_target_: cl_bench.models.MLP
hidden: []
