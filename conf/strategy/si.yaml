# @package strategy.si
# Synaptic intelligence: importance from each weight's path.
_target_: cl_bench.strategies.SI
strength: ${tuned:si.strength,1000.0}
damping: 0.1
