"""What a module holds, as plain values and fingerprints."""

from collections.abc import Mapping
from typing import Any

import torch
import xxhash
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_BOOKKEEPING = frozenset({*vars(nn.Module()), "_initialize_hook", "_load_hook", "_arguments"})


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """The weights and buffers that have values, which those of lazy layers do not."""
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor for name, tensor in named if not is_lazy(tensor)}


def tensor_fingerprint(tensors: Mapping[str, Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for tensor in tensors.values():
        digest.update(tensor.detach().to_dense().flatten().contiguous().view(torch.uint8).numpy(force=True).data)
    return digest.hexdigest()


def content_key(tensor: Tensor) -> str:
    """A text that only tensors of the same type, shape and bits share."""
    return f"{tensor.dtype}{list(tensor.shape)} {tensor_fingerprint({'': tensor})}"


def describe_tensor(tensor: Tensor, longest: int) -> Any:
    if is_lazy(tensor):
        return "lazy"
    if tensor.numel() <= longest and tensor.isfinite().all():
        return tensor.tolist()
    return f"{tensor.dtype}{list(tensor.shape)} {tensor_fingerprint({'': tensor})[:16]}"


def layer_attributes(module: nn.Module) -> dict[str, Any]:
    """By layer: its class, its own attributes such as a dropout rate, its hooks, and which of its weights train."""
    return {
        f"layer {path}": {
            **{name: value for name, value in vars(layer).items() if name not in _BOOKKEEPING},
            "class": type(layer),
            "hooks": [getattr(hook, "__func__", hook) for kind in _HOOKS for hook in getattr(layer, kind).values()],
            "trains": {name: weight.requires_grad for name, weight in layer.named_parameters(recurse=False)},
        }
        for path, layer in module.named_modules()
    }


def layer_settings(module: nn.Module) -> list[dict[str, Any]]:
    """Each layer's attributes that are plain numbers or text, and so are not drawn from a seed."""
    return [
        {name: value for name, value in attributes.items() if isinstance(value, int | float | str)}
        for attributes in layer_attributes(module).values()
    ]
