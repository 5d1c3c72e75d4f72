# Fixed random convolutional features, for ncm, slda and ridge.
_target_: cl_bench.models.RandomConv
filters: 256
size: 6
threshold: 0.1
pool: 8
stride: 5
