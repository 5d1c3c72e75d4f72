"""Transforms of one image, such as torchvision's, as a transform of a batch."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import transforms
from torchvision.transforms import v2

from cl_bench.transforms.base import BatchTransform, unit_floats


class PerSample(BatchTransform):
    """Calls `functions` in turn on each image, as a (C, H, W) tensor on the CPU."""

    def __init__(self, functions: Sequence[Callable[[Any], Any]]) -> None:
        self.functions = list(functions)

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        # A copy, as some transforms work in place.
        own = images.to("cpu", copy=True)
        with _globals_seeded(int(rng.integers(2**32))), torch.autocast("cpu", enabled=False):
            return torch.stack([self._transform(image) for image in own]).to(images.device)

    def _transform(self, image: Any) -> Tensor:
        for function in self.functions:
            # These two refuse a tensor, and end nearly every pipeline that was written for Pillow's images.
            if isinstance(image, Tensor) and isinstance(function, transforms.ToTensor | v2.ToTensor):
                image = unit_floats(image)
            elif not (isinstance(image, Tensor) and isinstance(function, transforms.PILToTensor)):
                image = function(image)
        image = v2.functional.to_image(image).as_subclass(Tensor)
        return image if image.dtype == torch.uint8 else image.float()


@contextmanager
def _globals_seeded(seed: int) -> Iterator[None]:
    """The global generators start from `seed`, and are afterwards as they were before."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
