# The latest window's loss against all before it.
_target_: cl_bench.online.detectors.MovingWindow
window: 50
threshold: 3.7
two_sided: false
group: null
