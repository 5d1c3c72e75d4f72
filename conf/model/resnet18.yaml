# ResNet-18 for 32x32 input.
_target_: cl_bench.models.ResNet18
width: 64
