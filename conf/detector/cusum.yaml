# Cumulative sums of the loss.
_target_: cl_bench.online.detectors.CUSUM
threshold: 14.0
slack: 0.4
two_sided: false
group: null
