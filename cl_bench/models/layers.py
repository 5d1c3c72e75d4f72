"""Finds the layers of a module that a strategy may change."""

from typing import Any

from torch import nn


def layers_of(module: nn.Module, kinds: tuple[type, ...]) -> dict[str, Any]:
    """The layers of those kinds, by name."""
    named = module.named_modules()
    return {name: layer for name, layer in named if isinstance(layer, kinds) and getattr(layer, "adaptable", True)}


def weight_layers(module: nn.Module) -> dict[str, nn.Linear | nn.Conv1d | nn.Conv2d]:
    """The layers that adapters, masks and projections act on, by name."""
    return layers_of(module, (nn.Linear, nn.Conv1d, nn.Conv2d))


def keep_to_dense_and_conv2d(module: nn.Module) -> None:
    """Hide the layers for which a checkpoint of version 0.1.0 has no adapters or masks."""
    for layer in layers_of(module, (nn.Conv1d, nn.Embedding, nn.RNNBase)).values():
        layer.adaptable = False


def init_xavier(module: nn.Module) -> None:
    """Xavier-uniform weights and zero biases."""
    for layer in weight_layers(module).values():
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
