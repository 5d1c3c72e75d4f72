# Kolmogorov-Smirnov tests on the inputs.
_target_: cl_bench.online.detectors.KolmogorovSmirnov
window: 100
level: 0.003
group: null
