# @package metrics.fairness
# Accuracy and forgetting per group, the worst group, and the gaps.
_target_: cl_bench.metrics.Fairness
