# One gated dense layer.
_target_: cl_bench_example.plugins.Gated
width: 100
