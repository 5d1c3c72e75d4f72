# @package metrics.accuracy
# Average accuracy, plasticity and stability.
_target_: cl_bench.metrics.Accuracy
