# Made-up scores of two groups that are alike, with a known best classifier.
_target_: cl_bench.data.two_groups
samples: 100000
separation: 1.0
