# River's Page-Hinkley test on the loss.
_target_: cl_bench.online.detectors.PageHinkley
threshold: 20.0
delta: 0.2
two_sided: false
group: null
