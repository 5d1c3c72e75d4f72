# @package strategy.separate
# A whole model per task.
_target_: cl_bench.strategies.Separate
