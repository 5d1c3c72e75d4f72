# @package metrics.forgetting
# Forgetting, backward transfer and forward transfer.
_target_: cl_bench.metrics.Forgetting
