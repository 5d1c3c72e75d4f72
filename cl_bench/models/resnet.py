"""ResNet-18 for small images."""

from pydantic import PositiveInt
from torch import Tensor, nn

from cl_bench.models.simple import channels_last
from cl_bench.options import Configurable, checked

# With fewer, PyTorch's CPU backward pass of a strided 1x1 convolution in channels-last writes out of bounds.
_FEWEST_CHANNELS_LAST = 16


def _convolution(width: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.LazyConv2d(width, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(width))


class _Block(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(width, 3, stride)
        self.second = _convolution(width, 3)
        self.shortcut = nn.Identity() if stride == 1 else _convolution(width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        too_narrow = x.shape[1] < _FEWEST_CHANNELS_LAST and not isinstance(self.shortcut, nn.Identity)
        return (self.second(self.first(x).relu()) + self.shortcut(x.contiguous() if too_narrow else x)).relu_()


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
