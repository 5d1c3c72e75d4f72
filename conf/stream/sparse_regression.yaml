# Regression on rare features, of which the relevant ones switch.
_target_: cl_bench.online.streams.SparseRegression
dimensions: 30
relevant: 5
noise: 0.5
changes: 1
