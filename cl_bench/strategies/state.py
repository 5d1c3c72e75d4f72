"""State that saves itself, as tensors and primitives that load with `weights_only=True`."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier, Head

_PRIMITIVES = (type(None), bool, int, float, str)
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class Stateful:
    """Every attribute is state, except those that the class or a parent lists in `transient`."""

    transient: tuple[str, ...] = ("_arguments",)

    def stored_attributes(self) -> dict[str, Any]:
        skipped = {name for parent in type(self).__mro__ for name in vars(parent).get("transient", ())}
        return {name: value for name, value in vars(self).items() if name not in skipped}

    def state_dict(self) -> dict[str, Any]:
        owner = type(self).__name__
        return {name: _encode(value, f"{owner}.{name}") for name, value in self.stored_attributes().items()}

    def load_state_dict(self, state: dict[str, Any], model: nn.Module | None = None) -> None:
        """Load into an object that is set up. A module that it lacks is rebuilt as a copy of a part of `model`."""
        for name, stored in state.items():
            setattr(self, name, _decode(stored, getattr(self, name, None), model, f"{type(self).__name__}.{name}"))


def tensors_in(state: Any) -> Iterator[Tensor]:
    if isinstance(state, Tensor):
        yield state
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from tensors_in(part)


def shapes_of(state: Mapping[str, Any]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in state.items() if isinstance(value, Tensor)}


def part_like(model: nn.Module, state: Mapping[str, Any]) -> nn.Module | None:
    """The model, or else the first of its parts, whose state has those names and shapes."""
    shapes = shapes_of(state)
    return next((part for part in model.modules() if shapes_of(part.state_dict()) == shapes), None)


def _encode(value: Any, path: str) -> Any:
    """A primitive or a tensor as it is, and anything else as a (kind, content) pair."""
    if type(value) in _PRIMITIVES:
        return value
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return "array", torch.from_numpy(value.copy())
    if isinstance(value, np.random.Generator):
        return "generator", value.bit_generator.state
    if isinstance(value, torch.Generator):
        return "torch generator", value.get_state()
    if isinstance(value, nn.Module):
        stage = value.stage if isinstance(value, Classifier | Head) else None
        return "module", {"weights": dict(value.state_dict()), "stage": stage, "training": value.training}
    if isinstance(value, torch.optim.Optimizer | Stateful):
        return "object", dict(value.state_dict())
    if isinstance(value, dict):
        return "dict", [(_encode(key, path), _encode(item, f"{path}[{key!r}]")) for key, item in value.items()]
    if _SEQUENCES.get(type(value).__name__) is type(value):
        return type(value).__name__, [_encode(item, f"{path}[{index}]") for index, item in enumerate(value)]
    raise ConfigError(
        f"{path} is a {type(value).__name__}, which a checkpoint cannot store. Keep it as tensors, arrays or "
        "plain values; or, if setup or begin_task rebuilds it, list its name in the class's `transient`."
    )


def _decode(stored: Any, current: Any, model: nn.Module | None, path: str) -> Any:
    if isinstance(stored, Tensor):
        if isinstance(current, nn.Parameter):
            current.data.copy_(stored)
            return current
        return stored.clone()
    if not isinstance(stored, tuple):
        return stored
    kind, content = stored
    if kind == "array":
        return content.cpu().numpy().copy()
    if kind == "generator":
        current = current or np.random.default_rng()
        current.bit_generator.state = content
        return current
    if kind == "torch generator":
        return (current or torch.Generator()).set_state(content.cpu())
    if kind == "module":
        return _load_module(content, current, model, path)
    if kind == "object":
        return _load_object(content, current, model, path)
    if kind == "dict":
        # A defaultdict or a Counter made by the constructor keeps its kind.
        known = current if isinstance(current, dict) else {}
        restored = copy.copy(known)
        restored.clear()
        for stored_key, item in content:
            key = _decode(stored_key, None, model, path)
            restored[key] = _decode(item, known.get(key), model, f"{path}[{key!r}]")
        return restored
    counterparts = dict(enumerate(current)) if isinstance(current, list | tuple) else {}
    return _SEQUENCES[kind](_decode(item, counterparts.get(i), model, f"{path}[{i}]") for i, item in enumerate(content))


def _load_module(content: dict[str, Any], current: Any, model: nn.Module | None, path: str) -> nn.Module:
    if current is None:
        original = None if model is None else part_like(model, content["weights"])
        if original is None:
            raise ConfigError(f"{path} cannot be restored, as it does not exist after setup. Create it in setup.")
        current = original.snapshot() if isinstance(original, Classifier) else copy.deepcopy(original)
        current.requires_grad_(False).train(content["training"])
    current.load_state_dict(content["weights"])
    if content["stage"] is not None:
        current.stage = content["stage"]
    return current


def _load_object(content: dict[str, Any], current: Any, model: nn.Module | None, path: str) -> Any:
    if isinstance(current, Stateful):
        current.load_state_dict(content, model)
    elif isinstance(current, torch.optim.Optimizer):
        current.load_state_dict(content)
    else:  # Format 1 kept a module as its bare weights.
        return _load_module({"weights": content, "stage": None, "training": False}, current, model, path)
    return current
