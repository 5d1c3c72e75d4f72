# A pretrained backbone from timm, named by model.name.
_target_: cl_bench.models.Timm
name: ???
size: null # null: the model's own, but at most four times the images'
checkpoint: null # a local file of weights, in place of the hub
checkpoint_prefix: null # which network, if the file holds several
pretrained: true # false: random weights, unless there is a checkpoint
interpolation: null # bilinear, bicubic or nearest; null: the model's own
