"""An Avalanche plugin's attributes as plain data, without pickle."""

import copy
import pkgutil
from typing import Any

import torch
from torch import nn

from cl_bench.errors import ConfigError

_CLASS, _MODEL, _DEVICE, _ZEROS = "avalanche class", "model copy", "torch device", "torch zeros"


def flatten(value: Any, model: nn.Module) -> Any:
    """Avalanche's own objects become dicts of their fields, and copies of the model their weights."""
    kind = type(value)
    if kind is type(model):
        return {
            _MODEL: dict(value.state_dict()),
            "stage": value.classifier.stage,
            "training": value.classifier.training,
        }
    if kind is torch.Size:
        return tuple(value)
    if kind is torch.device:
        return {_DEVICE: str(value)}
    if value is torch.zeros:  # How Avalanche's ParamData remembers to fill itself.
        return {_ZEROS: True}
    if kind.__module__.startswith("avalanche.") and hasattr(value, "__dict__"):
        return {_CLASS: f"{kind.__module__}:{kind.__qualname__}", "fields": flatten(vars(value), model)}
    if isinstance(value, dict):
        return {key: flatten(item, model) for key, item in value.items()}
    return kind(flatten(item, model) for item in value) if kind in (list, tuple) else value


def rebuild(value: Any, model: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(rebuild(item, model) for item in value)
    if not isinstance(value, dict):
        return value
    if _DEVICE in value:
        return next(model.parameters()).device if value[_DEVICE] != "cpu" else torch.device("cpu")
    if _ZEROS in value:
        return torch.zeros
    if _MODEL in value:
        twin = copy.deepcopy(model).train(value["training"])
        twin.load_state_dict(value[_MODEL])
        twin.classifier.stage = value["stage"]
        return twin
    if _CLASS not in value:
        return {key: rebuild(item, model) for key, item in value.items()}
    kind = pkgutil.resolve_name(value[_CLASS]) if value[_CLASS].startswith("avalanche.") else None
    if not isinstance(kind, type) or not kind.__module__.startswith("avalanche."):
        raise ConfigError(f"The checkpoint names {value[_CLASS]}, which is not one of Avalanche's classes.")
    instance: Any = object.__new__(kind)
    vars(instance).update(rebuild(value["fields"], model))
    return instance
