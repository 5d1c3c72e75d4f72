"""A run's untrained backbone, and which of its weights the seed did not draw."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import Timm
from cl_bench.models.weights import tensor_fingerprint, tensors_of
from cl_bench.seeding import derived_seed
from cl_bench.training.randomness import globals_preserved, seed_globals

Backbone = nn.Module | Callable[[], nn.Module]


def new_backbone(model: Backbone, seed: int, device: torch.device) -> nn.Module:
    """A copy of the module, or a new one. The generators are left seeded, for lazy layers and the head."""
    # Before the strategy has drawn anything, so that strategies that share a seed share their weights.
    seed_globals(derived_seed(seed, "weights"), device)
    module = copy.deepcopy(model) if isinstance(model, nn.Module) else model()
    if not isinstance(module, nn.Module):
        raise ConfigError(f"The model must be a torch.nn.Module, not a {type(module).__name__}.")
    return module


def given_weights(model: Backbone, backbone: nn.Module, seed: int, device: torch.device) -> str | None:
    """A fingerprint of the weights that are the same at every seed, such as pretrained ones; None if none are."""
    given = {name: tensor for name, tensor in tensors_of(backbone).items() if not _is_neutral(name, tensor)}
    all_loaded = isinstance(model, nn.Module) or (isinstance(backbone, Timm) and backbone.pretrained)
    if given and not all_loaded:
        with globals_preserved(device):
            other = tensors_of(new_backbone(model, seed + 1, device))
        given = {name: tensor for name, tensor in given.items() if name in other and torch.equal(tensor, other[name])}
    return tensor_fingerprint(given) if given else None


def _is_neutral(name: str, tensor: Tensor) -> bool:
    """As a normalisation layer or a bias starts."""
    neutral = int(name.endswith(("weight", "running_var")))
    first = tensor.flatten()[:1]
    return bool((first == neutral).all() and (tensor == neutral).all())
