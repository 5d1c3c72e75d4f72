"""The model that strategies see: any backbone, under the head that the setting calls for."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Self

import torch
import xxhash
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models.feature_cache import FeatureCache
from cl_bench.models.heads import SharedHead, TaskHeads
from cl_bench.scenarios import Spec

# On a CPU, a forward pass is fastest while its widest activation stays in the cache.
_FLOATS_PER_PASS = 2**21


class Classifier(nn.Module):
    """`model(x, task)` is `model.head(model.features(x), task)`. Only a head per task reads `task`.

    If `backbone` ends in a Linear layer, that layer is taken to be its classifier. It becomes the head
    where it has the right size and the tasks share a head, and is dropped otherwise.
    """

    def __init__(self, backbone: nn.Module, spec: Spec, seen_only: bool = False) -> None:
        super().__init__()
        # A container, so that even a backbone that is one bare layer can have that layer replaced.
        self.backbone: nn.Module = nn.Sequential(backbone.cpu())
        self.pretrained: bool = getattr(backbone, "pretrained", False)
        self.n_features, final, self.widest_activation = _probe(self.backbone, spec.input_shape)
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

    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128()
        for tensor in (*self.parameters(), *self.buffers()):
            digest.update(tensor.detach().flatten().contiguous().view(torch.uint8).numpy(force=True).data)
        return digest.hexdigest()

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def snapshot(self) -> Self:
        """A fixed copy, in evaluation mode: a teacher."""
        teacher = copy.deepcopy(self, {id(self.cache): self.cache}).requires_grad_(False).eval()
        teacher.zero_grad()
        return teacher


def weight_layers(module: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    """The layers that adapters, masks and projections act on, by name."""
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}


def as_float(x: Tensor) -> Tensor:
    return x.float().div_(255) if x.dtype == torch.uint8 else x


def _probe(backbone: nn.Module, input_shape: tuple[int, ...]) -> tuple[int, nn.Linear | None, int]:
    """Run the backbone once, which sizes its lazy layers, and take off its classifier if it has one.

    Returns the number of features, the layer taken off, and the size of a sample's widest activation.
    """
    x = torch.zeros(2, *input_shape, device="cpu")
    calls: list[tuple[str, nn.Module, Tensor, int]] = []

    def record(name: str, layer: nn.Module, _: object, out: object) -> None:
        if isinstance(out, Tensor):
            calls.append((name, layer, out, out._version))

    with ExitStack() as hooks, torch.no_grad():
        for name, layer in backbone.named_modules():
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        try:
            output = backbone.eval()(x)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise ConfigError(f"The model cannot take this data's inputs, of shape {input_shape}: {error}") from error
    if not isinstance(output, Tensor) or output.ndim < 2:
        raise ConfigError("The model must return one tensor, with a row of logits or features per sample.")
    widest = max(x.numel(), *(out.numel() for _, _, out, _ in calls)) // len(x)
    for name, layer, out, version in calls:
        # The version tells whether an in-place activation followed the layer.
        if isinstance(layer, nn.Linear) and out is output and version == output._version and output.ndim == 2:
            backbone.set_submodule(name, nn.Identity())
            return layer.in_features, layer, widest
    return output[0].numel(), None, widest
