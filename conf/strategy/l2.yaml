# @package strategy.l2
# Ties every weight equally to its value after the last task.
_target_: cl_bench.strategies.L2
strength: ${tuned:l2.strength,0.1}
