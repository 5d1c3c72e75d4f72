"""The two small backbones."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cl_bench.models.dense import LazyDense
from cl_bench.options import Configurable, Share, checked


def channels_last(images: Tensor) -> Tensor:
    """The layout in which convolutions and pooling are fastest, on CPUs and on GPUs."""
    return torch.empty_like(images, memory_format=torch.channels_last).copy_(images)


class MLP(Configurable, nn.Module):
    """Dense layers with ReLU."""

    @checked
    def __init__(self, hidden: Sequence[PositiveInt] = (400, 400), dropout: Share = 0.0) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for width in hidden:
            self.layers.extend([LazyDense(width), nn.ReLU(inplace=True), *([nn.Dropout(dropout)] if dropout else [])])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.flatten(1))


class CNN(Configurable, nn.Module):
    """Two 3x3 convolutions, each followed by 2x2 pooling, and dense layers."""

    @checked
    def __init__(
        self, channels: tuple[PositiveInt, PositiveInt] = (32, 64), hidden: Sequence[PositiveInt] = (128,)
    ) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for width in channels:
            # ReLU commutes with max pooling, and has a quarter of the work after it.
            self.convolutions.extend([nn.LazyConv2d(width, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()])
        self.dense = MLP(hidden)

    def forward(self, x: Tensor) -> Tensor:
        return self.dense(self.convolutions(channels_last(x)))
