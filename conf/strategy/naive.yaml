# @package strategy.naive
# Plain training on each task in turn: the lower bound.
_target_: cl_bench.strategies.Naive
