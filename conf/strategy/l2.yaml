# @package strategy.l2
# Ties every weight equally to its value after the last task.
_target_: cl_bench.strategies.L2
strength: null # null: tuned for the setting, model and optimiser
