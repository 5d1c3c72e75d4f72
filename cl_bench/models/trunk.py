"""Any module as a map from a data set's inputs to features."""

import threading
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torchvision.models import GoogLeNet, Inception3

from cl_bench.errors import ConfigError
from cl_bench.models.final_layer import FinalLayer, bare_linear, find_classifier, main_features
from cl_bench.models.tracing import Trace, named_tensors, trace
from cl_bench.scenarios import Spec

ClassifierRule = Literal["none", "legacy"] | None
"""None looks for the module's classifier, `none` says that it has none, and `legacy` reads it as 0.1.0 did."""

_PROBE_ROWS = 2
_REFUSALS = (RuntimeError, ValueError, AssertionError, IndexError, TypeError)
_tapped = threading.local()
"""Carries the features from a `_Tap` out to its `Trunk`."""


@dataclass(frozen=True)
class Feed:
    """How a module takes its inputs, where that is not as the data set holds them."""

    drops_channel: bool = False
    """A sample with two axes is held as a grey image, and a sequence model takes it without the channel."""
    integers: bool = False
    unscaled: tuple[float, float] | None = None
    """The values that became 0 and 1, if they were ids and must be restored."""
    unit_range: bool = False
    """Whether floats of no known scale go to a module that takes them to be pixels from 0 to 1."""

    def __call__(self, x: Tensor, check: bool = False) -> Tensor:
        """`check` reads the values, which a training step must not wait for."""
        if self.drops_channel:
            x = x.squeeze(1)
        if self.unscaled is not None:
            low, high = self.unscaled
            x = (x * (high - low) + low).round()
        if self.integers and check and (x != x.round()).any():
            raise ConfigError("The model takes ids, but the inputs are not all whole numbers.")
        if self.unit_range and check and (x.min() < -0.4 or x.max() > 2):
            raise ConfigError(
                f"This model normalises pixels of 0 to 1 itself, but the inputs run from {x.min():.3g} to "
                f"{x.max():.3g}. Do not normalise them beforehand, or give black and white in dataset.pixel_range."
            )
        return x.long() if self.integers else x


class _Tap(nn.Identity):
    """Stands where the classifier was, and takes its input as the features, whatever the module does next."""

    def __init__(self, final: FinalLayer, logits_shape: tuple[int, ...] | None) -> None:
        """With `logits_shape`, the rest of the module is given zeros of that shape for each row."""
        super().__init__()
        self.scale = final.scale
        self.poolings = final.poolings
        self.logits_shape = logits_shape

    def _get_name(self) -> str:
        """Printed as the layer that it acts as, for the reason that `Trunk` gives."""
        return "Identity"

    def forward(self, input: Tensor) -> Tensor:
        features = input
        for pool in self.poolings:
            features = pool(features)
        _tapped.features = features if self.scale == 1 else features * self.scale
        return input if self.logits_shape is None else input.new_zeros(input.shape[0], *self.logits_shape)


class Trunk(nn.Sequential):
    """A container of one module, so that even a module that is one bare layer can have that layer replaced."""

    feed: Feed | None = None
    has_tap = False
    auxiliary: tuple[nn.Module, ...] = ()

    def _get_name(self) -> str:
        """A record describes a model by its printed layers, and a run is resumed only if they are the same."""
        return "Sequential"

    def forward(self, input: Tensor) -> Tensor:
        try:
            output = super().forward(input if self.feed is None else self.feed(input, check=not self.training))
        except IndexError as error:
            if self.feed is None or not self.feed.integers:
                raise
            ids = self.feed(input)
            raise ConfigError(f"The model cannot look up ids from {ids.min()} to {ids.max()}: {error}.") from error
        if not self.has_tap:
            return output if isinstance(output, Tensor) else main_features(output)
        features = getattr(_tapped, "features", None)
        _tapped.features = None
        if features is None:
            raise ConfigError(
                "The model did not reach the classifier that it has in evaluation. "
                "Use one classifier throughout, or return features and set train.classifier=none."
            )
        return features

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # In these networks the outermost flag does nothing but run the auxiliary heads, which no loss here reads.
        for network in self.auxiliary:
            network.training = False
        return self


@dataclass(frozen=True)
class Sizes:
    """Per sample: the number of features, and of values in the widest activation."""

    features: int
    widest: int


def take_apart(module: nn.Module, spec: Spec, rule: ClassifierRule) -> tuple[Trunk, nn.Linear | None, Sizes]:
    """Run the module, which sizes its lazy layers, and take off its classifier if it has one."""
    trunk = Trunk(module.cpu())
    feed, found = _fit_feed(trunk, spec, rule)
    if rule == "legacy":
        final = bare_linear(trunk, found)
    elif rule == "none" or getattr(module, "ends_in_features", False):
        final = None
    else:
        counts = (spec.n_outputs, spec.n_classes, getattr(module, "num_classes", None))
        final = find_classifier(trunk, found, _PROBE_ROWS, counts) or bare_linear(trunk, found)
    if getattr(module, "normalizes_inputs", False) and rule != "legacy":
        feed = replace(feed, unit_range=spec.input_kind != "pixels")
    trunk.feed = None if feed == Feed() else feed
    trunk.auxiliary = tuple(part for part in trunk.modules() if isinstance(part, GoogLeNet | Inception3))
    widest = found.widest // _PROBE_ROWS
    if final is None:
        features = main_features(found.output)
        if features.ndim < 2 or len(features) != _PROBE_ROWS:
            raise ConfigError(
                f"The model must return a row of logits or features per sample, but {_PROBE_ROWS} samples gave "
                f"the shape {tuple(features.shape)}. A recurrent layer needs batch_first=True."
            )
        return trunk, None, Sizes(features[0].numel(), widest)
    trunk.has_tap = rule != "legacy"
    logits_shape = None if bare_linear(trunk, found) else found.outputs[final.name].shape[1:]
    trunk.set_submodule(final.name, _Tap(final, logits_shape) if trunk.has_tap else nn.Identity())
    return trunk, final.linear, Sizes(final.linear.in_features, widest)


def _fit_feed(trunk: Trunk, spec: Spec, rule: ClassifierRule) -> tuple[Feed, Trace]:
    """The first form of the inputs that the module turns into rows, or else the first that it takes at all."""
    shape = spec.model_input_shape
    grey = len(shape) == 3 and shape[0] == 1
    # A Conv2d would take a batch without channels for one image.
    may_drop = grey and rule != "legacy" and not any(isinstance(part, nn.Conv2d) for part in trunk.modules())
    taken = []
    errors: dict[tuple[int, ...], Exception] = {}
    for drops_channel in (False, True) if may_drop else (False,):
        for integers in (True,) if spec.input_kind == "tokens" else (False, True):
            feed = Feed(drops_channel, integers)
            # The id 0 is often padding, and a sequence of nothing else may be refused.
            x = feed(torch.full((_PROBE_ROWS, *shape), float(integers), device="cpu"))
            try:
                found = trace(trunk[0], x, prefix="0")
            except _REFUSALS as error:
                errors.setdefault(tuple(x.shape[1:]), error)
                continue
            if integers or (found.reads_ids and rule != "legacy"):
                feed = replace(feed, unscaled=_scale_of_ids(spec))
            if any(tensor.ndim == 2 and len(tensor) == _PROBE_ROWS for _, tensor in named_tensors(found.output)):
                return feed, found
            taken.append((feed, found))
            break
    if not taken:
        reasons = "; nor ".join(f"of shape {tried}: {error}" for tried, error in errors.items())
        raise ConfigError(f"The model cannot take this data's inputs, {reasons}") from errors[shape]
    return taken[0]


def _scale_of_ids(spec: Spec) -> tuple[float, float] | None:
    if spec.normalize is not None or spec.augmented or spec.pipeline is not None:
        raise ConfigError(
            "The model takes ids, which scenario.normalize and scenario.augment would garble, as any transform would. "
            "Unset them."
        )
    ranges = spec.pixel_ranges or {}
    return ranges.get("byte", (0.0, 255.0)) if spec.pixels else ranges.get("integer")
