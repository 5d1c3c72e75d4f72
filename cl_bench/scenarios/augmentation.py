"""Augmentation that is drawn per sample and computed by the batch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cl_bench.scenarios.samples import on_device

PADDING = 4


def crop_and_flip(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Crop each zero-padded image at its own offset, and mirror half of them (He et al. 2016)."""
    count, _, height, width = images.shape
    offsets = 2 * PADDING + 1
    top, left, flipped = on_device(rng.integers([[offsets], [offsets], [2]], size=(3, count)), images.device)
    windows = pad(images, (PADDING,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    crops = windows[torch.arange(count, device=images.device), :, top, left]
    return torch.where(flipped.bool().view(-1, 1, 1, 1), crops.flip(3), crops)
