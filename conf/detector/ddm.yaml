# River's drift detection method on the errors.
_target_: cl_bench.online.detectors.DDM
threshold: 3.5
warm_up: 150
group: null
