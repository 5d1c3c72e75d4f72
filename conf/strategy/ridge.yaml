# @package strategy.ridge
# Ridge regression on fixed features, from running sums.
_target_: cl_bench.strategies.Ridge
strength: ${tuned:ridge.strength,1e-4}
