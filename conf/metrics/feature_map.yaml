# @package metrics.feature_map
# The features in two dimensions, before and after each task.
_target_: cl_bench.diagnostics.FeatureMap
samples: 300
