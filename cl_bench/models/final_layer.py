"""Finds a module's own classifier, so that the setting's head can take its place."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models.tracing import Operation, Trace, Trail, named_tensors

Counts = Container[int | None]
"""The widths that a classifier of this data could have."""

_FEATURE_KEYS = ("features", "pooler_output", "last_hidden_state")
_ADVICE = "Return logits from a final Linear layer, or set train.classifier=none if it returns features."


@dataclass(frozen=True)
class FinalLayer:
    """A classifier, as the Linear layer that gives the same logits from features."""

    name: str
    linear: nn.Linear
    scale: float = 1.0
    """What the module multiplied its logits by. The features are multiplied instead."""
    poolings: tuple[Operation, ...] = ()
    """How the module pooled its logits over positions. The features are pooled instead."""


def bare_linear(module: nn.Module, found: Trace) -> FinalLayer | None:
    """The Linear layer whose output is the module's, untouched."""
    trail = found.trail(found.output)
    if trail is None or trail.name is None or found.output.ndim != 2 or trail.steps - {"dropout", "reshape"}:
        return None
    layer = module.get_submodule(trail.name)
    untouched = found.output is found.outputs.get(trail.name)
    return FinalLayer(trail.name, layer) if isinstance(layer, nn.Linear) and untouched else None


def find_classifier(module: nn.Module, found: Trace, rows: int, class_counts: Counts) -> FinalLayer | None:
    """The classifier behind the module's main output, or None if that output is features."""
    outputs = [(key, tensor) for key, tensor in named_tensors(found.output) if "aux" not in key.lower()]
    outputs = [(key, tensor) for key, tensor in outputs if key == "logits"] or outputs
    finals: dict[str, tuple[str, FinalLayer]] = {}
    for key, tensor in outputs:
        if (final := _behind(module, found, tensor, rows, class_counts)) is not None:
            finals.setdefault(final.name, (key, final))
    fitting = [(key, final) for key, final in finals.values() if final.linear.out_features in class_counts]
    candidates = fitting or list(finals.values())
    if not candidates:
        if found.is_probabilities(main_features(found.output)):
            raise ConfigError(f"The model ends in a softmax, but not of one layer's logits. {_ADVICE}")
        return None
    # In a plain tuple of logits, the main ones come first, as in torchvision and Hugging Face's models.
    if len(candidates) > 1 and not (fitting and all(key == "" for key, _ in candidates)):
        names = " and ".join(final.name.partition(".")[2] for _, final in candidates)
        raise ConfigError(
            f"The model returns the outputs of {names}, and it is not clear which is its classifier. "
            "Return one tensor, or a dict with the key 'logits'; or set train.classifier=none to use the first."
        )
    return candidates[0][1]


def main_features(output: Any) -> Tensor:
    """Of a module with no classifier: the tensor with one of the usual names, or else the first."""
    tensors = list(named_tensors(output))
    if not tensors:
        raise ConfigError(f"The model must return logits or features, and not {type(output).__name__}.")
    return next((tensor for wanted in _FEATURE_KEYS for key, tensor in tensors if key == wanted), tensors[0][1])


def _behind(module: nn.Module, found: Trace, output: Tensor, rows: int, class_counts: Counts) -> FinalLayer | None:
    trail = found.trail(output)
    if trail is None or trail.name is None or found.calls.count(trail.name) > 1:
        return None
    layer: Any = module.get_submodule(trail.name)
    width = len(layer.weight)
    if output.numel() != rows * width or not _gives_logits(layer, trail, width in class_counts):
        return None
    poolings = _poolings(layer, trail, rows)
    if poolings is None:
        return None
    linear = layer if isinstance(layer, nn.Linear) and trail.scale == 1 else _as_linear(layer, trail.scale)
    return FinalLayer(trail.name, linear, trail.scale, poolings)


def _gives_logits(layer: nn.Module, trail: Trail, fits: bool) -> bool:
    """A hidden layer, too, may end in dropout, a sigmoid or pooling. Then only its width tells it from a classifier."""
    if "softmax" in trail.steps:
        return True
    if isinstance(layer, nn.Linear):
        if trail.steps <= {"reshape", "scale"} or (layer.out_features == 1 and "sigmoid" in trail.steps):
            return True
        return fits and not trail.steps & {"relu", "shift"}
    # As in SqueezeNet and Network in Network, a ReLU may come between a convolution and its pooling.
    return fits and "shift" not in trail.steps and ("relu" not in trail.steps or trail.steps >= {"pool"})


def _poolings(layer: Any, trail: Trail, rows: int) -> tuple[Operation, ...] | None:
    """What turns the layer's input into a row per sample, which its weights fit. None if nothing known does."""
    fan_in = layer.weight[0].numel()
    if getattr(layer, "groups", 1) != 1:
        return None
    if trail.given.numel() == rows * fan_in:
        return ()
    if not isinstance(layer, nn.Linear):
        positions = tuple(range(2, len(trail.given)))
        return (Operation(torch.mean, (positions,), {}),) if fan_in == layer.in_channels else None
    x = torch.zeros(trail.given, device="cpu")
    try:
        for pool in trail.poolings:
            x = pool(x)
    except (RuntimeError, IndexError):
        return None
    # A layer that ran on positions first and samples second has no rows to hand on.
    return trail.poolings if trail.given[0] == len(x) == rows and x.numel() == rows * fan_in else None


@torch.no_grad()
def _as_linear(layer: Any, scale: float) -> nn.Linear:
    weight = layer.weight.flatten(1)
    linear = nn.Linear(weight.shape[1], len(weight), bias=layer.bias is not None, device="cpu")
    linear.weight.copy_(weight)
    if layer.bias is not None:
        linear.bias.copy_(layer.bias * scale)
    return linear
