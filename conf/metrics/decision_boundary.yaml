# @package metrics.decision_boundary
# The decision boundary at every stage, for data with two inputs.
_target_: cl_bench.diagnostics.DecisionBoundary
resolution: 100
