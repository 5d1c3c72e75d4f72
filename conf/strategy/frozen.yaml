# @package strategy.frozen
# A fixed backbone, with a new head for each task.
_target_: cl_bench.strategies.Frozen
