# @package metrics.cost
# Seconds, steps, parameters, and the bytes that the strategy holds.
_target_: cl_bench.metrics.Cost
