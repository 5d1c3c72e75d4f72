# A classifier that tells old inputs from new.
_target_: cl_bench.online.detectors.ClassifierTest
window: 100
level: 0.003
group: null
