# A moving average of the loss, with patience.
_target_: cl_bench.online.detectors.EMA
decay: 0.95
ratio: 1.3
patience: 3
baseline: null
deviations: 3.7
warm_up: 50
group: null
