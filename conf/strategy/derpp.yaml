# @package strategy.derpp
# DER++: rehearses stored logits and labels.
_target_: cl_bench.strategies.DERPP
capacity: 500
batch_size: null # replayed samples per step; null: train.batch_size
alpha: ${tuned:derpp.alpha,0.5}
beta: 0.5
