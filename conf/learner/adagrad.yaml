# AdaGrad, by coordinate or by norm.
_target_: cl_bench.online.learners.AdaGrad
variant: diagonal # or norm
step: null
