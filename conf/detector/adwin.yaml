# River's adaptive window on the loss.
_target_: cl_bench.online.detectors.ADWIN
delta: 0.2
two_sided: false
group: null
