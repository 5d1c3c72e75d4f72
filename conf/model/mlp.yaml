# Dense layers with ReLU.
_target_: cl_bench.models.MLP
hidden: [400, 400]
dropout: 0.0
