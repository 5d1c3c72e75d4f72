# Fires at fixed intervals.
_target_: cl_bench.online.detectors.Periodic
interval: 300
group: null
