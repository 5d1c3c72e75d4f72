# @package metrics.flips
# Test samples that went from right to wrong.
_target_: cl_bench.diagnostics.Flips
