# @package strategy.ridge
# Ridge regression on fixed features, from running sums.
_target_: cl_bench.strategies.Ridge
strength: 30.0
