# Classification whose class shares change.
_target_: cl_bench.online.streams.LabelShift
prior: 0.2
separation: 0.8
changes: 3
