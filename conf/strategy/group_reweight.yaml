# @package strategy.group_reweight
# Restores the group-by-label shares that were seen earlier.
_target_: cl_bench.strategies.GroupReweight
weights: null # or your own, such as {Female: [1, 4]}
