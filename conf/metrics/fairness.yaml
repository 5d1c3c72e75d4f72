# @package metrics.fairness
# Accuracy and forgetting per group, the worst group, and the gaps.
_target_: cl_bench.metrics.Fairness
min_samples: null # a rate on fewer test samples sets neither the worst group nor a gap; null: 10
