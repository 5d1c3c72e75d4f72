# @package strategy.gpm
# Steps only outside the subspace that old tasks' inputs span.
_target_: cl_bench.strategies.GPM
threshold: ${tuned:gpm.threshold,0.9}
samples: 300
