"""Transforms from the way that users write them, and to plain values for a checkpoint."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torchvision import transforms

from cl_bench.errors import ConfigError
from cl_bench.transforms.base import BatchTransform
from cl_bench.transforms.colour import ColourJitter, Greyscale
from cl_bench.transforms.geometry import CentreCrop, CropAndFlip, Flip, Resize, ResizedCrop

Steps = tuple[BatchTransform, ...]

BY_NAME: dict[str, type[BatchTransform]] = {
    kind.default_name(): kind for kind in (CropAndFlip, Flip, ResizedCrop, ColourJitter, Greyscale, Resize, CentreCrop)
}


def parse(given: Any) -> Steps:
    """A step or a list of them. Each is a name, {name: options}, {name: first option}, or a callable.

    >>> stored(parse(["flip", {"centre_crop": 24}]))
    [{'flip': {'p': 0.5}}, {'centre_crop': {'size': 24}}]
    """
    steps: list[BatchTransform] = []
    for by_batch, run in itertools.groupby(_flattened(given), lambda step: isinstance(step, BatchTransform)):
        if by_batch:
            steps += run
        else:
            from cl_bench.transforms.per_sample import PerSample

            steps.append(PerSample(list(run)))
    return tuple(steps)


def stored(steps: Steps) -> list[dict[str, Any]] | None:
    """Plain values that `parse` turns into the same steps; None if any is not a built-in one."""
    if any(type(step) not in BY_NAME.values() for step in steps):
        return None
    return [{step.default_name(): {option: getattr(step, option) for option in step.options()}} for step in steps]


def _flattened(given: Any) -> Iterator[Any]:
    if given is None:
        return
    if isinstance(given, BatchTransform):
        yield given
    elif isinstance(given, str):
        yield _named(given, {})
    elif isinstance(given, Mapping):
        for name, options in given.items():
            yield _named(name, options)
    elif isinstance(given, Sequence):
        for step in given:
            yield from _flattened(step)
    elif callable(given) and not isinstance(given, type):
        yield from _callables(given)
    else:
        raise ConfigError(f"{given!r} is not a transform. Give a name, {{name: options}} or a callable object.")


def _named(name: str, options: Any) -> BatchTransform:
    if name not in BY_NAME:
        raise ConfigError(f"there is no transform '{name}'. Choose from {', '.join(BY_NAME)}, or give a _target_.")
    kind: Any = BY_NAME[name]
    return kind(**options) if isinstance(options, Mapping) else kind(options)


def _callables(given: Any) -> Iterator[Any]:
    from torchvision.transforms import v2

    if type(given) in (transforms.Compose, v2.Compose):
        yield from _flattened(given.transforms)
    elif isinstance(given, transforms.Normalize | v2.Normalize):
        raise ConfigError(
            "leave Normalize out, and set scenario.normalize=[mean,std], which holds for training and evaluation "
            "alike. A timm model normalises its own inputs."
        )
    # Ours compute the same by the batch, and a checkpoint can hold them.
    elif type(given) in (transforms.CenterCrop, v2.CenterCrop):
        yield CentreCrop(given.size)
    elif type(given) in (transforms.Resize, v2.Resize) and given.antialias and given.max_size is None:
        mode = getattr(given.interpolation, "value", given.interpolation)
        size = given.size[0] if isinstance(given.size, Sequence) and len(given.size) == 1 else given.size
        yield Resize(size, mode) if mode in ("bilinear", "bicubic") else given
    else:
        yield given
