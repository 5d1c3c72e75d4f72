# Any callable that gives a torch Dataset or a (train, test) pair: set dataset._target_.
_target_: ???
positive: null # the positive one of two classes
