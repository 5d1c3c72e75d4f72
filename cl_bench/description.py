"""States plain Python objects as a config, for the record of a run that had no YAML."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from cl_bench.data import Dataset
from cl_bench.options import Configurable
from cl_bench.plain import plain


def _import_path(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def describe(value: Any) -> Any:
    """
    >>> describe(functools.partial(nn.Linear, bias=False))
    {'_target_': 'torch.nn.modules.linear.Linear', 'bias': False}
    """
    if isinstance(value, Configurable):
        return {"_target_": _import_path(type(value)), **describe(value.options())}
    if isinstance(value, functools.partial):
        return {
            **describe(value.func),
            **describe(value.keywords),
            **({"_args_": describe(value.args)} if value.args else {}),
        }
    if isinstance(value, Dataset):
        return value.name
    if isinstance(value, nn.Module):
        return {"_target_": _import_path(type(value)), "layers": repr(value)}
    if inspect.isclass(value) or inspect.isfunction(value):
        return {"_target_": _import_path(value)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    try:
        return plain(value)
    except TypeError:
        # Enough of an unknown object to tell two settings of it apart.
        fields = getattr(value, "__dict__", {}).items()
        return {
            "_target_": _import_path(type(value)),
            **plain({k: v for k, v in fields if isinstance(v, int | float | str)}),
        }
