"""ResNet-18 for small images."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cl_bench.models.simple import channels_last
from cl_bench.options import Configurable, checked


def _safe_to_stride(x: Tensor) -> Tensor:
    """On several threads, PyTorch's backward pass of a narrow strided 1x1 convolution corrupts channels-last memory."""
    return x.contiguous() if x.shape[1] < 16 and x.is_cpu and torch.get_num_threads() > 1 else x


def _convolution(width: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.LazyConv2d(width, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(width))


class _Block(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(width, 3, stride)
        self.second = _convolution(width, 3)
        self.shortcut = nn.Identity() if stride == 1 else _convolution(width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        skipped = x if isinstance(self.shortcut, nn.Identity) else _safe_to_stride(x)
        return (self.second(self.first(x).relu()) + self.shortcut(skipped)).relu_()


class ResNet18(Configurable, nn.Module):
    """He et al. 2016, with the 3x3 stem that suits 32x32 input.

    `width=20` is the slim variant of Lopez-Paz and Ranzato 2017.
    """

    @checked
    def __init__(self, width: PositiveInt = 64) -> None:
        super().__init__()
        self.stem = _convolution(width, 3)
        self.blocks = nn.Sequential()
        for stage in range(4):
            channels = width * 2**stage
            self.blocks.extend([_Block(channels, stride=2 if stage else 1), _Block(channels, stride=1)])

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.stem(channels_last(x)).relu()).mean(dim=(2, 3))
