# @package metrics.fisher_mass
# Fisher mass by layer, and its sampling error.
_target_: cl_bench.diagnostics.FisherMass
samples: 500
folds: 5
