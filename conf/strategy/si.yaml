# @package strategy.si
# Synaptic intelligence: importance from each weight's path.
_target_: cl_bench.strategies.SI
strength: null # null: tuned for the setting, model and optimiser
damping: 0.1
