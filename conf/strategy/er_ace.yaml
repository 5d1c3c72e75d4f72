# @package strategy.er_ace
# Replay with an asymmetric cross-entropy.
_target_: cl_bench.strategies.ERACE
capacity: 500
batch_size: null # replayed samples per step; null: train.batch_size
