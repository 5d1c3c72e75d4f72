# Stochastic gradient descent.
_target_: torch.optim.SGD
lr: 0.03
momentum: 0.0
weight_decay: 0.0
