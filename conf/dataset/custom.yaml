# Any callable that gives a torch Dataset or a (train, test) pair: set dataset._target_.
_target_: ???
