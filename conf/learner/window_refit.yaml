# Logistic regression refitted on a sliding window, with optional importance weights.
_target_: cl_bench.online.learners.WindowRefit
window: 300
every: 100
weighting: none # or exact, discriminator, kmm, label_shift
clip: 10.0
