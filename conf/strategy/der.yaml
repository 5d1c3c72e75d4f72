# @package strategy.der
# Dark experience replay: rehearses stored logits.
_target_: cl_bench.strategies.DER
capacity: 500
batch_size: null # replayed samples per step; null: train.batch_size
alpha: null # null: tuned for the setting, model and optimiser
ignore_unseen: null # true: outputs that were masked when a sample was stored are left free
