"""One scale for a data set's pixels, whatever numbers they were stored as."""

from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator
from torch import Tensor

from cl_bench.data.sources import Source
from cl_bench.errors import DataError

InputKind = Literal["pixels", "numbers", "tokens"]
"""Pixels reach the model from 0 to 1, numbers as they are, and tokens as whole numbers for it to look up."""
Range = tuple[float, float]
"""The values that stand for black and for white."""
Ranges = dict[str, Range]
"""A data set's range for each kind of pixel that it has: `byte`, `integer` or `float`."""

UNIT: Range = (0.0, 1.0)
BYTES: Range = (0.0, 255.0)
SIXTEEN_BITS: Range = (0.0, 65535.0)
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_FEWEST_LEVELS = 32
_OUTLYING_SHARE = 0.001


def _ascending(bounds: Range) -> Range:
    if bounds[0] >= bounds[1]:
        raise ValueError("give [black, white], with black the lower")
    return bounds


PixelRange = Annotated[Range, AfterValidator(_ascending)]


def input_kind(declared: InputKind | None, is_bytes: bool, ranges: Ranges | None) -> InputKind:
    """Undeclared inputs are pixels if they are bytes, or have been scaled from a black and a white."""
    return declared or ("pixels" if is_bytes or ranges else "numbers")


def byte_range(brightest: float) -> Range:
    """All 256 levels, unless the bytes use only the first few, as masks and 4-bit scans do.

    >>> byte_range(200), byte_range(1)
    ((0.0, 255.0), (0.0, 1.0))
    """
    return (0.0, float(brightest)) if 0 < brightest < _FEWEST_LEVELS else BYTES


def depth_range(brightest: float) -> Range | None:
    """The range of the least usual depth that holds this value: 0 to 1, or 8 to 16 bits."""
    whites = (1, *(2**bits - 1 for bits in _BIT_DEPTHS))
    return next(((0.0, float(white)) for white in whites if brightest <= white), None)


def deep_range(low: float, high: float, beside_bytes: bool = False) -> Range:
    """The range of the data's bit depth if it spans half of that, and else its own least and greatest values.

    Images that lie beside 8-bit ones keep the range of their depth, so that the two are equally bright.

    >>> deep_range(3, 4000), deep_range(29000, 31000)
    ((0.0, 4095.0), (29000.0, 31000.0))
    """
    depth = depth_range(high)
    if depth is not None and low >= 0 and (beside_bytes or high - low >= depth[1] / 2):
        return depth
    return float(low), float(high if high > low else low + 1)


def require_contrast(sample: np.ndarray, bounds: Range) -> None:
    """Stop where a few outliers, such as hot pixels or a code for "no data", would leave the rest one shade."""
    low, high = np.quantile(sample, [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE], method="nearest").tolist()
    if 0 < 256 * (high - low) < _FEWEST_LEVELS / 2 * (bounds[1] - bounds[0]):
        raise DataError(
            f"The pixels range from {bounds[0]:g} to {bounds[1]:g}, but nearly all lie between {low:g} and {high:g}, "
            f"and would lose their contrast. Set black and white: dataset.pixel_range=[{low:g},{high:g}]."
        )


def to_bytes(values: np.ndarray, bounds: Range) -> np.ndarray:
    black, white = bounds
    if black == 0 and white + 1 in (2**bits for bits in _BIT_DEPTHS):
        # The leading eight bits.
        levels = np.floor(values * (256 / (white + 1)))
    else:
        levels = np.rint((values.astype(np.float64) - black) * (255 / (white - black)))
    return levels.clip(0, 255).astype(np.uint8)


def require_variety(x: Tensor | Source, source: str) -> None:
    """Stop if every sample is the same. It reads no further than the first one that differs."""
    if len(x) < 2:
        return
    first = x[0]
    if all(first.equal(x[row]) for row in range(1, len(x))):
        raise DataError(
            f"All {len(x):,} training inputs of {source} come out alike, with values from {first.min():g} to "
            f"{first.max():g}, so there is nothing to learn. Check how they were saved, and any dataset.pixel_range."
        )
