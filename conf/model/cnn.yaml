# Two convolutions and a dense layer.
_target_: cl_bench.models.CNN
channels: [32, 64]
hidden: [128]
