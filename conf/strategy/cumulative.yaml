# @package strategy.cumulative
# Goes on training on all the data so far.
_target_: cl_bench.strategies.Cumulative
