# River's Page-Hinkley test on the loss.
_target_: cl_bench.online.detectors.PageHinkley
threshold: 19.0
delta: 0.2
two_sided: false
tail_margin: 0.05 # widens the deviation for rare errors and heavy tails
group: null
