# @package metrics.interpolation
# Accuracy along the line between two stages' weights.
_target_: cl_bench.diagnostics.Interpolation
points: 11
samples: 500
