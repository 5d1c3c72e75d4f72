# @package strategy.progressive
# A column per task, with lateral connections from the earlier ones.
_target_: cl_bench.strategies.Progressive
