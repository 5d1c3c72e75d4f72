# A moving average of the loss, with patience.
_target_: cl_bench.online.detectors.EMA
decay: 0.95
ratio: 1.3
patience: 3
baseline: null
deviations: 3.25
warm_up: 50
tail_margin: 0.1 # widens the deviation for rare errors and heavy tails
group: null
