# @package strategy.gem
# GEM: projects the gradient against every old task's memory.
_target_: cl_bench.strategies.GEM
capacity: 500
margin: null # null: tuned for the setting, model and optimiser
