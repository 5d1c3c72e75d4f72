# @package strategy.packnet
# Prunes and fixes a share of the weights for each task.
_target_: cl_bench.strategies.PackNet
prune: null # share of the free weights given back; null: all tasks keep equally many
retrain: null # null: tuned for the setting, model and optimiser
