# River's drift detection method on the errors.
_target_: cl_bench.online.detectors.DDM
threshold: 3.5
warm_up: 150
prior_errors: 3 # counted before the first round, so that the error rate is never 0
group: null
