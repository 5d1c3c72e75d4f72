# Maximum mean discrepancy on the inputs.
_target_: cl_bench.online.detectors.MMD
window: 100
level: 0.003
group: null
