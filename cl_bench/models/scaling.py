"""From inputs as they are stored to the numbers that a backbone takes."""

import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.scenarios import Spec

_PASSES_CHECKED = 3
_BEYOND_ANY_PIXEL = 64


def as_float(x: Tensor) -> Tensor:
    return x.float().div_(255) if x.dtype == torch.uint8 else x


class Scaling:
    """Brings bytes into [0, 1], and then applies `scenario.normalize`."""

    def __init__(self, spec: Spec) -> None:
        self.of_bytes = spec.pixels and spec.input_kind == "pixels"
        self.checks_left = 0
        self.statistics: tuple[Tensor, Tensor] | None = None
        if spec.normalize is not None:
            by_channel = (-1, *[1] * (len(spec.model_input_shape) - 1))
            mean, std = (torch.tensor(values, device=spec.device).view(by_channel) for values in spec.normalize)
            self.statistics = mean, std
            self.byte_statistics = 255 * mean, 255 * std

    def check_next_passes(self) -> None:
        """Only a few are checked after each change of mode, as a check makes a GPU wait."""
        self.checks_left = _PASSES_CHECKED * self.of_bytes

    def __call__(self, x: Tensor) -> Tensor:
        if self.checks_left and x.is_floating_point():
            self.checks_left -= 1
            if (x > _BEYOND_ANY_PIXEL).any():
                raise ConfigError(
                    f"The model was given floats up to {x.max():.0f}. It takes pixels as bytes, or as floats from "
                    "0 to 1: call model.floats(x) before any arithmetic on them."
                )
        if self.statistics is None:
            return as_float(x)
        # In place on one copy, with the scaling of bytes folded in: on a small model, each pass counts.
        if x.dtype == torch.uint8:
            mean, std = self.byte_statistics
            return x.float().sub_(mean).div_(std)
        mean, std = self.statistics
        return x.to(torch.float32, copy=True).sub_(mean).div_(std)


def check_normalization(backbone: nn.Module, spec: Spec) -> None:
    if spec.normalize is None:
        return
    if getattr(backbone, "normalizes_inputs", False):
        raise ConfigError("This model normalises its inputs as it was trained to. Set scenario.normalize=null.")
    if spec.pixel_ranges and max(abs(mean) for mean in spec.normalize[0]) > 1:
        raise ConfigError("scenario.normalize applies to pixels that are scaled to 0..1. Give its mean in those units.")
