# @package strategy.joint
# One fit on all tasks together: the upper bound.
_target_: cl_bench.strategies.Joint
