# 5,000 real MNIST digits that need no download.
_target_: cl_bench.data.mnist_5k
