"""A checkpoint's state: tensors and plain values, in dicts, lists and tuples."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor


def is_tensor(part: Any) -> bool:
    return isinstance(part, Tensor)


def replace_parts(state: Any, is_chosen: Callable[[Any], bool], replacement: Callable[[Any], Any]) -> Any:
    """A copy of the containers, with `replacement(part)` in the place of each chosen part.

    >>> replace_parts({"a": [1, ("b", 2)]}, lambda part: isinstance(part, int), str)
    {'a': ['1', ('b', '2')]}
    """
    if is_chosen(state):
        return replacement(state)
    if isinstance(state, dict):
        replaced = copy.copy(state)  # A Counter stays one.
        for key, part in state.items():
            replaced[key] = replace_parts(part, is_chosen, replacement)
        return replaced
    if isinstance(state, list | tuple):
        return type(state)([replace_parts(part, is_chosen, replacement) for part in state])
    return state
