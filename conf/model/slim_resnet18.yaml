# ResNet-18 at under a third of the width.
_target_: cl_bench.models.ResNet18
width: 20
