# @package strategy.mas
# Memory aware synapses: importance from the outputs' sensitivity.
_target_: cl_bench.strategies.MAS
strength: ${tuned:mas.strength,0.1}
samples: null # for the importance; null: the whole task
