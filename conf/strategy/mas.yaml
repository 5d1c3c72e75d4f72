# @package strategy.mas
# Memory aware synapses: importance from the outputs' sensitivity.
_target_: cl_bench.strategies.MAS
strength: null # null: tuned for the setting, model and optimiser
samples: null # for the importance; null: the whole task
