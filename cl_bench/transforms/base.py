"""What a transform of a batch is."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from cl_bench.options import Configurable


class BatchTransform(Configurable, ABC):
    """Maps a batch of images, (N, C, H, W) in bytes or in floats from 0 to 1, to another.

    It draws from `rng` alone, and leaves its input as it is.
    """

    random: ClassVar[bool] = True
    """Whether it draws anything, and so is for training only."""

    @abstractmethod
    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor: ...


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    """For the draws of each step, which must not make the host wait until a GPU has caught up."""
    kind = device.type
    return (
        torch.from_numpy(values) if kind == "cpu" else torch.from_numpy(values).to(device, non_blocking=kind == "cuda")
    )


def per_image(values: np.ndarray, images: Tensor) -> Tensor:
    """A value for each image, shaped to broadcast over its pixels."""
    return on_device(values, images.device).view(-1, 1, 1, 1)


def unit_floats(images: Tensor) -> Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()
