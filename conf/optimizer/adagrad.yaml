# AdaGrad.
_target_: torch.optim.Adagrad
lr: 0.01
weight_decay: 0.0
