# @package metrics.gradient_cosine
# The cosine between tasks' gradients.
_target_: cl_bench.diagnostics.GradientCosine
samples: 256
