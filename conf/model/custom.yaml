# Any callable that gives a torch.nn.Module: set model._target_.
_target_: ???
