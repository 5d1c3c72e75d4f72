# @package strategy.gpm
# Steps only outside the subspace that old tasks' inputs span.
_target_: cl_bench.strategies.GPM
threshold: null # null: tuned for the setting, model and optimiser
samples: 300
