# @package strategy.derpp
# DER++: rehearses stored logits and labels.
_target_: cl_bench.strategies.DERPP
capacity: 500
batch_size: null # replayed samples per step; null: train.batch_size
alpha: null # null: tuned for the setting, model and optimiser
beta: 0.5
ignore_unseen: null # true: outputs that were masked when a sample was stored are left free
