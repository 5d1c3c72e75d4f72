# The latest window's loss against all before it.
_target_: cl_bench.online.detectors.MovingWindow
window: 50
threshold: 3.7
two_sided: false
tail_margin: 0.04 # widens the deviation for rare errors and heavy tails
group: null
