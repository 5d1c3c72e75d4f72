"""The model that strategies see: any backbone, under the head that the setting calls for."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models.feature_cache import FeatureCache
from cl_bench.models.heads import SharedHead, TaskHeads
from cl_bench.models.trunk import ClassifierRule, take_apart
from cl_bench.scenarios import Spec

# On a CPU, a forward pass is fastest while its widest activation stays in the cache.
_FLOATS_PER_PASS = 2**21


class Classifier(nn.Module):
    """`model(x, task)` is `model.head(model.features(x), task)`. Only a head per task reads `task`.

    If `backbone` ends in a classifier, that layer becomes the head where it has the right size and the tasks
    share a head, and is dropped otherwise. So is whatever follows it, such as a softmax.
    """

    def __init__(
        self, backbone: nn.Module, spec: Spec, seen_only: bool = False, classifier: ClassifierRule = None
    ) -> None:
        super().__init__()
        if classifier != "legacy":
            _check_normalization(backbone, spec)
        trunk, final, sizes = take_apart(backbone, spec, classifier)
        if classifier == "legacy":
            _keep_to_dense_and_conv2d(trunk)
        self.backbone: nn.Module = trunk
        self.pretrained: bool = getattr(backbone, "pretrained", False)
        self.n_features = sizes.features
        self.widest_activation = sizes.widest
        rows = min(max(_FLOATS_PER_PASS // self.widest_activation, 32), 1024)
        self.rows_per_pass = rows * (8 if spec.device.type == "cuda" else 1)
        """How many samples to take at once where results do not depend on it."""
        self.head: SharedHead | TaskHeads
        if spec.setting == "task":
            self.head = TaskHeads(self.n_features, spec)
        else:
            if final is None or final.out_features != spec.n_outputs:
                final = nn.Linear(self.n_features, spec.n_outputs, device="cpu")
            self.head = SharedHead(final, spec, seen_only)
        self.normalization = None
        if spec.normalize is not None:
            by_channel = (-1, *[1] * (len(spec.input_shape) - 1))
            mean, std = (torch.tensor(values, device=spec.device).view(by_channel) for values in spec.normalize)
            self.normalization = {False: (mean, std), True: (255 * mean, 255 * std)}
        self.cache: FeatureCache | None = None
        self.augmented = spec.augmented
        self.frozen: set[nn.Module] = set()
        self.initial_bytes = self.n_bytes()
        self.to(spec.device).train()

    def features(self, x: Tensor, cached: bool = True) -> Tensor:
        # An augmented sample never comes again.
        if self.cache is not None and cached and not (self.training and self.augmented):
            return self.cache.features(x, partial(self.features, cached=False))
        if self.normalization is None:
            return self.backbone(as_float(x)).flatten(1)
        # In place on one copy, with the scaling of bytes folded in: on a small model, each pass counts.
        mean, std = self.normalization[x.dtype == torch.uint8]
        return self.backbone(x.to(torch.float32, copy=True).sub_(mean).div_(std)).flatten(1)

    def forward(self, x: Tensor, task: int | Tensor | None = None) -> Tensor:
        return self.head(self.features(x), task)

    def freeze(self, part: nn.Module) -> None:
        """Stop `part` from changing in any way: no gradients, and no new BatchNorm statistics."""
        part.requires_grad_(False).eval()
        self.frozen.update(part.modules())

    def cache_features(self) -> None:
        """Freeze the backbone for good, and from now on compute each sample's features once."""
        self.freeze(self.backbone)
        self.cache = FeatureCache()

    def unfreeze(self, part: nn.Module) -> None:
        part.requires_grad_(True).train(self.training)
        self.frozen.difference_update(part.modules())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.training = False
        return self

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode for the length of a block."""
        was_training = self.training
        self.eval()
        try:
            yield
        finally:
            self.train(was_training)

    def n_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.parameters(), *self.buffers()))

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def snapshot(self) -> Self:
        """A fixed copy, in evaluation mode: a teacher."""
        teacher = copy.deepcopy(self, {id(self.cache): self.cache}).requires_grad_(False).eval()
        teacher.zero_grad()
        return teacher


def weight_layers(module: nn.Module) -> dict[str, nn.Linear | nn.Conv1d | nn.Conv2d]:
    """The layers that adapters, masks and projections act on, by name."""
    return layers_of(module, (nn.Linear, nn.Conv1d, nn.Conv2d))


def layers_of(module: nn.Module, kinds: tuple[type, ...]) -> dict[str, Any]:
    """The layers of those kinds that a strategy may change, by name."""
    named = module.named_modules()
    return {name: layer for name, layer in named if isinstance(layer, kinds) and getattr(layer, "adaptable", True)}


def as_float(x: Tensor) -> Tensor:
    return x.float().div_(255) if x.dtype == torch.uint8 else x


def _keep_to_dense_and_conv2d(module: nn.Module) -> None:
    """A checkpoint of version 0.1.0 has adapters and masks for no other layers."""
    for layer in layers_of(module, (nn.Conv1d, nn.Embedding, nn.RNNBase)).values():
        layer.adaptable = False


def _check_normalization(backbone: nn.Module, spec: Spec) -> None:
    if spec.normalize is None:
        return
    if getattr(backbone, "normalizes_inputs", False):
        raise ConfigError("This model normalises its inputs as it was trained to. Set scenario.normalize=null.")
    if spec.pixel_ranges and max(abs(mean) for mean in spec.normalize[0]) > 1:
        raise ConfigError("scenario.normalize applies to pixels that are scaled to 0..1. Give its mean in those units.")
