"""Fixed random features, for the methods that take no gradient steps."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from cl_bench.models.simple import channels_last
from cl_bench.options import Configurable, checked


class _RandomFilters(nn.LazyConv2d):
    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Filters of mean 0 and length 1, which respond to a patch's pattern and not to its brightness."""
        if not isinstance(self.weight, nn.UninitializedParameter) and self.weight.numel():
            filters = self.weight.normal_().view(len(self.weight), -1)
            filters -= filters.mean(1, keepdim=True)
            filters /= filters.norm(dim=1, keepdim=True)
            self.weight.requires_grad_(False)


class RandomConv(Configurable, nn.Module):
    """One layer of random filters, a thresholded ReLU, average pooling and a square root."""

    pretrained = True  # Nothing is left for a first task to learn.

    @checked
    def __init__(
        self,
        filters: PositiveInt = 256,
        size: PositiveInt = 6,
        threshold: NonNegativeFloat = 0.1,
        pool: PositiveInt = 8,
        stride: PositiveInt = 5,
    ) -> None:
        super().__init__()
        self.filters = _RandomFilters(filters, size, bias=False)
        self.threshold, self.pool, self.stride = threshold, pool, stride

    def forward(self, x: Tensor) -> Tensor:
        # max(r, t) - t is the thresholded ReLU, and the subtraction can wait until after pooling.
        responses = self.filters(channels_last(x)).clamp_(min=self.threshold)
        return (avg_pool2d(responses, self.pool, self.stride) - self.threshold).clamp(min=1e-8).sqrt()
