# @package metrics.accuracy
# Final, average and average incremental accuracy, plasticity and stability.
_target_: cl_bench.metrics.Accuracy
