# Cumulative sums of the loss.
_target_: cl_bench.online.detectors.CUSUM
threshold: 15.0
slack: 0.3
clip: 6.0 # the most deviations that one loss counts for
two_sided: false
tail_margin: 0.08 # widens the deviation for rare errors and heavy tails
group: null
