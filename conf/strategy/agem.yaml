# @package strategy.agem
# A-GEM: projects the gradient against one remembered batch.
_target_: cl_bench.strategies.AGEM
capacity: 500
batch_size: 128
