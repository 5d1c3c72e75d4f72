"""Crops, flips and resizing."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import pad
from torchvision.transforms import InterpolationMode

from cl_bench.options import Fraction, checked
from cl_bench.transforms.base import BatchTransform, on_device, per_image, unit_floats

_LONGEST_SIDE = 4096
_ATTEMPTS = 10
_MOST_PIXELS_BY_MATRIX = 64 * 64
"""On a CPU, larger images are resized faster one by one than by a product of matrices."""


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("give [least, most]")
    return bounds


Side = Annotated[int, Field(gt=0, le=_LONGEST_SIDE)]
Size = Side | tuple[Side, Side]
Bounds = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ordered)]


def crop_and_flip(images: Tensor, rng: np.random.Generator, padding: int = 4) -> Tensor:
    """Crop each zero-padded image at its own offset, and mirror half of them (He et al. 2016)."""
    count, _, height, width = images.shape
    offsets = 2 * padding + 1
    top, left, flipped = on_device(rng.integers([[offsets], [offsets], [2]], size=(3, count)), images.device)
    windows = pad(images, (padding,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    crops = windows[torch.arange(count, device=images.device), :, top, left]
    return torch.where(flipped.bool().view(-1, 1, 1, 1), crops.flip(3), crops)


class CropAndFlip(BatchTransform):
    """A random crop of the image with `padding` black pixels round it, mirrored half of the time."""

    @checked
    def __init__(self, padding: NonNegativeInt = 4) -> None:
        self.padding = padding

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        return crop_and_flip(images, rng, self.padding)


class Flip(BatchTransform):
    """Left for right, with probability `p`."""

    @checked
    def __init__(self, p: Fraction = 0.5) -> None:
        self.p = p

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        return torch.where(per_image(rng.random(len(images)) < self.p, images), images.flip(3), images)


class ResizedCrop(BatchTransform):
    """A random box, resized to `size`, by default the image's own (Szegedy et al. 2015).

    `scale` bounds the box's share of the image's area, and `ratio` its width over its height.
    """

    @checked
    def __init__(
        self,
        size: Size | None = None,
        scale: Bounds = (0.08, 1.0),
        ratio: Bounds = (3 / 4, 4 / 3),
        interpolation: Literal["bilinear", "bicubic"] = "bilinear",
    ) -> None:
        self.size = size
        self.scale = scale
        self.ratio = ratio
        self.interpolation = interpolation

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        count, _, height, width = images.shape
        size = np.broadcast_to(self.size or (height, width), 2).tolist()
        boxes = self.boxes(count, height, width, rng)
        large = max(height * width, size[0] * size[1]) > _MOST_PIXELS_BY_MATRIX
        resize = self._one_by_one if large and images.is_cpu and count else self._by_matrix
        with torch.autocast(images.device.type, enabled=False):
            return resize(images, boxes, size)

    def _one_by_one(self, images: Tensor, boxes: np.ndarray, size: list[int]) -> Tensor:
        from torchvision.transforms.v2.functional import resized_crop

        mode = InterpolationMode(self.interpolation)
        crops = [resized_crop(image, *box, size, mode) for image, box in zip(images, boxes.T.tolist(), strict=True)]
        return unit_floats(torch.stack(crops))

    def _by_matrix(self, images: Tensor, boxes: np.ndarray, size: list[int]) -> Tensor:
        top, left, height, width = on_device(boxes.astype(np.float32), images.device)
        down = _resampling(top, height, images.shape[2], size[0], self.interpolation)
        across = _resampling(left, width, images.shape[3], size[1], self.interpolation)
        crops = down[:, None] @ unit_floats(images) @ across[:, None].mT
        # The cubic overshoots at edges.
        return crops.clamp_(0, 1) if images.dtype == torch.uint8 else crops

    def boxes(self, count: int, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
        """(4, count): tops, lefts, heights and widths. Each is the first of ten tries that fits, else the middle."""
        areas = height * width * rng.uniform(*self.scale, (count, _ATTEMPTS))
        narrowest, widest = np.log(self.ratio)
        ratios = np.exp(rng.uniform(narrowest, widest, (count, _ATTEMPTS)))
        tries = np.rint(np.sqrt([areas / ratios, areas * ratios]))
        whole = np.array([[height], [width]])
        fits = np.all((tries > 0) & (tries <= whole[..., None]), axis=0)
        found = fits.any(1)

        nearest_ratio = np.clip(width / height, *self.ratio)
        largest = np.rint([[width / nearest_ratio], [height * nearest_ratio]]).clip(1, whole)
        sides = np.where(found, tries[:, np.arange(count), fits.argmax(1)], largest).astype(np.int64)
        corners = np.where(found, rng.integers(whole - sides + 1), (whole - sides) // 2)
        return np.concatenate([corners, sides])


def _resampling(start: Tensor, length: Tensor, old_size: int, new_size: int, interpolation: str) -> Tensor:
    """(N, new size, old size): along one axis, each old pixel's weight in each new one, antialiased as by Pillow."""
    length = length[:, None, None]
    step = length / new_size
    old_centres = torch.arange(old_size, device=start.device) + 0.5 - start[:, None, None]
    new_centres = (torch.arange(new_size, device=start.device)[:, None] + 0.5) * step
    distance = (old_centres - new_centres).abs_().div_(step.clamp(min=1))
    weights = distance.neg_().add_(1).clamp_(min=0) if interpolation == "bilinear" else _cubic(distance)
    weights *= (old_centres > 0) & (old_centres < length)
    return weights.div_(weights.sum(2, keepdim=True))


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel, with a = -1/2."""
    near = (1.5 * distance - 2.5) * distance.square() + 1
    far = -0.5 * (distance - 1) * (distance - 2).clamp(max=0).square()
    return torch.where(distance < 1, near, far)


class Resize(BatchTransform):
    """To `size`, which is the shorter side or (height, width), with antialiasing."""

    random = False

    @checked
    def __init__(self, size: Size, interpolation: Literal["bilinear", "bicubic", "nearest"] = "bilinear") -> None:
        self.size = size
        self.interpolation = interpolation

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        from torchvision.transforms.v2.functional import resize

        # torchvision's plain `nearest` is half a pixel off Pillow's.
        mode = "nearest-exact" if self.interpolation == "nearest" else self.interpolation
        return resize(images, self.size, InterpolationMode(mode), antialias=True)


class CentreCrop(BatchTransform):
    """The middle `size`, which is a side or (height, width). A smaller image gets a black border."""

    random = False

    @checked
    def __init__(self, size: Size) -> None:
        self.size = size

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        from torchvision.transforms.v2.functional import center_crop

        return center_crop(images, self.size)
