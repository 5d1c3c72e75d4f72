# River's adaptive window on the loss.
_target_: cl_bench.online.detectors.ADWIN
delta: 0.15
scale: 0.4 # of the standardised loss; null: the loss as it is
two_sided: false
tail_margin: 0.1 # widens the deviation for rare errors and heavy tails
group: null
