# Classification whose inputs move.
_target_: cl_bench.online.streams.CovariateShift
shift: 1.5
noise: 0.02
changes: 3
