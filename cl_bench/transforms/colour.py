"""Changes of colour. The functions take floats from 0 to 1, and an amount for each image."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from cl_bench.options import Fraction, checked
from cl_bench.transforms.base import BatchTransform, on_device, per_image, unit_floats


def luminance(images: Tensor) -> Tensor:
    """One channel, by the weights of ITU-R BT.601."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return red.mul(0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def adjust_brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp_(0, 1)


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(luminance(images).mean((1, 2, 3), keepdim=True), images, factor).clamp_(0, 1)


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(luminance(images), images, factor).clamp_(0, 1)


def adjust_hue(images: Tensor, factor: Tensor) -> Tensor:
    """Give the colour wheel of HSV `factor` turns. Hue is counted in sixths of one."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    unless_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, unless_red) / chroma.clamp(min=1e-12) + 6 * factor
    primaries = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    # A channel is full within a sixth of its primary, and least within a sixth of the opposite colour.
    from_opposite = (hue - primaries).remainder_(6).sub_(3).abs_()
    return value - chroma * (2 - from_opposite).clamp_(0, 1)


class ColourJitter(BatchTransform):
    """With probability `p`, random changes of brightness, contrast, saturation and hue, in a random order.

    The first three are multiplied by a factor that is at most that far from 1. `hue` is the most turns of the wheel.
    """

    @checked
    def __init__(
        self,
        brightness: NonNegativeFloat = 0.0,
        contrast: NonNegativeFloat = 0.0,
        saturation: NonNegativeFloat = 0.0,
        hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0,
        p: Fraction = 1.0,
    ) -> None:
        self.brightness = brightness
        self.contrast = contrast
        self.saturation = saturation
        self.hue = hue
        self.p = p

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        count = len(images)
        factors = {
            adjust_brightness: self.brightness,
            adjust_contrast: self.contrast,
            adjust_saturation: self.saturation,
        }
        amounts = {adjust: rng.uniform(max(0, 1 - most), 1 + most, count) for adjust, most in factors.items() if most}
        if self.hue:
            amounts[adjust_hue] = rng.uniform(-self.hue, self.hue, count)
        chosen = rng.random(count) < self.p
        orders = rng.random((len(amounts), count)).argsort(0)

        jittered = unit_floats(images) if images.dtype == torch.uint8 else images.to(torch.float32, copy=True)
        for due in orders:
            for index, (adjust, amount) in enumerate(amounts.items()):
                rows = np.flatnonzero(chosen & (due == index))
                if len(rows):
                    places = on_device(rows, images.device)
                    own_amounts = per_image(amount[rows].astype(np.float32), images)
                    jittered.index_copy_(0, places, adjust(jittered.index_select(0, places), own_amounts))
        return jittered


class Greyscale(BatchTransform):
    """With probability `p`, every channel becomes the luminance."""

    @checked
    def __init__(self, p: Fraction = 0.1) -> None:
        self.p = p

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        images = unit_floats(images)
        return torch.where(per_image(rng.random(len(images)) < self.p, images), luminance(images), images)
