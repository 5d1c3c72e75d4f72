"""The model that strategies see: any backbone, under the head that the setting calls for."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from torch import Tensor, nn

from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.models.feature_cache import FeatureCache
from cl_bench.models.heads import Cosine, GrowingHead, Head, LayerFactory, SharedHead, TaskHeads, TaskId, linear_layer
from cl_bench.models.layers import keep_to_dense_and_conv2d
from cl_bench.models.output import Output
from cl_bench.models.scaling import Scaling, as_float, check_normalization
from cl_bench.models.sharding import sharded
from cl_bench.models.trunk import ClassifierRule, take_apart
from cl_bench.scenarios import Spec

HeadKind = Literal["linear", "cosine", "growing"] | None

# On a CPU, a forward pass is fastest while its widest activation stays in the cache.
_FLOATS_PER_PASS = 2**21


class Classifier(nn.Module):
    """A backbone and a head: `model(x, task)` is `model.head(model.features(x, task), task)`.

    If `backbone` ends in a classifier, that layer becomes the head where it has the right size and the tasks
    share a head, and is dropped otherwise. So is whatever follows it, such as a softmax.
    """

    backbone: nn.Module
    head: Head
    head_layer: LayerFactory
    """Makes a layer of the head's kind."""
    n_features: int
    """The width of the backbone's output."""
    pretrained: bool
    rows_per_pass: int
    """How many samples to take at once where results do not depend on it."""
    experts: ExpertSwitch | None
    """Set by a strategy that gives each task weights of its own in the backbone."""
    cache: FeatureCache | None
    frozen: set[nn.Module]
    companions: list[nn.Module]
    """The strategies' own modules, which enter and leave evaluation mode with the model."""
    is_snapshot: bool

    def __init__(
        self,
        backbone: nn.Module,
        spec: Spec,
        seen_only: bool = False,
        classifier: ClassifierRule = None,
        head: HeadKind = None,
    ) -> None:
        super().__init__()
        self._stage = 0
        if classifier != "legacy":
            check_normalization(backbone, spec)
        self.backbone, own_layer, sizes = take_apart(backbone, spec, classifier)
        if classifier == "legacy":
            keep_to_dense_and_conv2d(self.backbone)
        self.n_features = sizes.features
        self.head_layer = Cosine if head == "cosine" else linear_layer
        self.head = self._new_head(head, own_layer, spec, seen_only)
        self.pretrained = getattr(backbone, "pretrained", False)
        self.widest_activation = sizes.widest
        rows = min(max(_FLOATS_PER_PASS // sizes.widest, 32), 1024)
        self.rows_per_pass = rows * (8 if spec.device.type == "cuda" else 1)
        self.objective = spec.objective
        self.prepare = spec.prepare
        self.scaling = Scaling(spec)
        self.augmented = spec.augmented
        self.experts = None
        self.cache = None
        self.frozen = set()
        self.companions = []
        self.is_snapshot = False
        self.initial_bytes = self.n_bytes()
        self.to(spec.device).train()

    def _new_head(self, kind: HeadKind, own_layer: nn.Linear | None, spec: Spec, seen_only: bool) -> Head:
        if spec.setting == "task":
            return TaskHeads(self.n_features, spec, self.head_layer)
        if kind == "growing":
            return GrowingHead(self.n_features, spec)
        if kind != "cosine" and own_layer is not None and own_layer.out_features == spec.n_outputs:
            return SharedHead(own_layer, spec, seen_only)
        return SharedHead(self.head_layer(self.n_features, spec.n_outputs), spec, seen_only)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "head":  # One that a strategy puts in its place goes on from the same stage.
            value.stage = self._stage
        super().__setattr__(name, value)

    @property
    def stage(self) -> int:
        """The latest task begun. It decides which outputs are on offer, and whose expert computes by default."""
        return self._stage

    @stage.setter
    def stage(self, stage: int) -> None:
        self._stage = stage
        self.head.stage = stage
        if self.experts is not None:
            self.experts.stage = stage

    def forward(self, x: Tensor, task: TaskId = None) -> Tensor:
        return self.head(self.features(x, task), task)

    def output(self, x: Tensor, task: TaskId = None) -> Output:
        """A training step's pass. Several devices share its rows out, so only the step's loss may back-propagate."""
        return self.head.output(sharded(self.features, x, task, self.backbone), task)

    def features(self, x: Tensor, task: TaskId = None, cached: bool = True) -> Tensor:
        """The backbone's output for raw or transformed inputs. Only a backbone with experts reads `task`."""
        # An augmented sample never comes again.
        if self.cache is not None and cached and not (self.training and self.augmented):
            return self.cache.features(x, self._compute_features)
        if self.is_snapshot:
            return sharded(self._compute_features, x, task, self.backbone)
        return self._compute_features(x, task)

    def floats(self, x: Tensor) -> Tensor:
        """Any inputs as floats that the model takes too, with pixels from 0 to 1: what to do arithmetic on."""
        return as_float(self.prepare(x))

    def _compute_features(self, x: Tensor, task: TaskId = None) -> Tensor:
        x = self.scaling(self.prepare(x))
        features = self.backbone(x) if self.experts is None else self.experts.run(self.backbone, x, task)
        return features if features.ndim == 2 else features.flatten(1)

    def freeze(self, part: nn.Module) -> None:
        """Stop `part` from changing in any way: no gradients, and no new BatchNorm statistics."""
        part.requires_grad_(False).eval()
        self.frozen.update(part.modules())

    def unfreeze(self, part: nn.Module) -> None:
        part.requires_grad_(True).train(self.training)
        self.frozen.difference_update(part.modules())

    def cache_features(self) -> None:
        """Freeze the backbone for good, and from now on compute each sample's features once."""
        self.freeze(self.backbone)
        self.cache = FeatureCache()
        self.check_cache()

    def check_cache(self) -> None:
        """Drop the cached features if the backbone is no longer the one that gave them."""
        if self.cache is not None:
            self.cache.forget_if_changed(self.backbone)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.scaling.check_next_passes()
        for module in self.companions:
            module.train(mode)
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
        """The weights that are not frozen, by name."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def snapshot(self) -> Self:
        """A fixed copy, in evaluation mode: a teacher."""
        teacher = copy.deepcopy(self, {id(self.cache): self.cache, id(self.companions): []})
        teacher.requires_grad_(False).eval().zero_grad()
        teacher.is_snapshot = True
        return teacher
