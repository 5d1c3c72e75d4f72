"""A user's arrays to a data set's inputs: channels first, and pixels on one scale."""

import numpy as np
import torch
from torch import Tensor

from cl_bench.data.pixels import (
    BYTES,
    UNIT,
    InputKind,
    Range,
    Ranges,
    byte_range,
    deep_range,
    require_contrast,
    to_bytes,
)
from cl_bench.errors import ConfigError, DataError

_CHANNEL_COUNTS = (1, 3, 4)
_SAMPLED_VALUES = 2**18
# Scaled or standardised images stay far below this.
_UNSCALED = 127


def training_inputs(
    train: np.ndarray, test: np.ndarray, pixel_range: Range | None, kind: InputKind | None = None
) -> tuple[list[Tensor], Ranges]:
    """Both splits, on a scale that the training split sets, and that scale."""
    if train.shape[1:] != test.shape[1:]:
        raise DataError(f"training inputs have shape {train.shape[1:]} but test inputs have {test.shape[1:]}.")
    if pixel_range is not None and pixel_range[0] >= pixel_range[1]:
        raise ConfigError(f"pixel_range={pixel_range}: give [black, white], with black the lower.")
    if kind in ("numbers", "tokens"):
        if pixel_range is not None:
            raise ConfigError(f"dataset.kind={kind} leaves the inputs unscaled. Unset dataset.pixel_range.")
        return [_as_tokens(x) if kind == "tokens" else _as_floats(_channels_first(x), UNIT) for x in (train, test)], {}
    pixels = _holds_bytes(train)
    if pixels:
        bounds = byte_range(_brightest(train)) if pixel_range is None else BYTES
        alike = _holds_bytes(test)
    else:
        bounds = pixel_range or _measure_range(train)
        alike = not _holds_bytes(test) if bounds == UNIT else not (test.dtype == np.uint8 or _is_scaled(test, bounds))
    if not alike:
        raise DataError("the pixels of one split are on another scale than those of the other. Scale both alike.")
    convert = _as_bytes if pixels else _as_floats
    inputs = [convert(_channels_first(x), bounds) for x in (train, test)]
    if kind == "pixels" and not pixels and bounds == UNIT and (train.min() < 0 or train.max() > 1):
        raise DataError(
            f"the pixels run from {train.min():g} to {train.max():g}. Give black and white in dataset.pixel_range."
        )
    if pixels:
        return inputs, {"byte": bounds}
    return inputs, {} if bounds == UNIT else dict.fromkeys(("integer", "float"), (float(bounds[0]), float(bounds[1])))


def as_inputs(
    x: np.ndarray,
    pixels: bool,
    input_shape: tuple[int, ...],
    ranges: Ranges | None = None,
    kind: InputKind | None = None,
) -> Tensor:
    """New samples, laid out and scaled as those of a data set with that shape, ranges and declared kind were."""
    if kind == "tokens":
        return _as_tokens(x)
    x = x if x.shape[1:] == input_shape else _channels_first(x)
    ranges = ranges or {}
    if not x.size or kind == "numbers":
        return _as_floats(x, UNIT)
    deep = ranges.get("float" if x.dtype.kind == "f" else "integer") or ranges.get("integer") or ranges.get("float")
    if deep is not None and x.dtype != np.uint8:
        if _is_scaled(x, deep):
            return _as_floats(x, UNIT)
        return _as_bytes(x, deep) if pixels else _as_floats(x, deep)
    if not pixels:
        return _as_bytes(x, BYTES) if x.dtype == np.uint8 and x.ndim > 2 else _as_floats(x, UNIT)
    brightest = x.max()
    if _whole_bytes(x) and (brightest > 1 or x.dtype.kind in "iu"):
        # Dim bytes that reach 255 are the data set's own, which are stretched already.
        return _as_bytes(x, BYTES if brightest == 255 else ranges.get("byte", BYTES))
    if brightest > 2 * BYTES[1]:
        raise DataError(f"The model was trained on values from 0 to 255, and these reach {brightest:g}. Scale them so.")
    return _as_floats(x, BYTES if brightest > _UNSCALED else UNIT)


def _measure_range(x: np.ndarray) -> Range:
    """Images in a sensor's own units are brought to 0..1. Other numbers are used as they are."""
    if x.ndim <= 2 or not x.size:
        return UNIT
    low = float(x.min())
    high = float(x.max())
    unscaled = low >= 0 and high > _UNSCALED
    if not (unscaled or (max(high, -low) > BYTES[1] and _whole(x))):
        return UNIT
    bounds = deep_range(low, high)
    require_contrast(x.flat[np.random.default_rng(0).integers(x.size, size=min(x.size, _SAMPLED_VALUES))], bounds)
    return bounds


def _is_scaled(x: np.ndarray, bounds: Range) -> bool:
    """Floats of about 0 to 1, where the data's own units are far larger."""
    return bool(x.dtype.kind == "f" and max(map(abs, bounds)) > _UNSCALED and x.min() > -1 and 0 < x.max() < 2)


def _brightest(x: np.ndarray) -> float:
    """Or the first image's brightest value, if that already shows that the bytes are not dim."""
    first = float(x[0].max(initial=0))
    return first if first and byte_range(first) == BYTES else float(x.max(initial=0))


def _holds_bytes(x: np.ndarray) -> bool:
    """True for bytes, and for images that hold the same whole numbers in a wider type."""
    return x.dtype == np.uint8 or bool(x.ndim > 2 and x.size and x.max() > 1 and _whole_bytes(x))


def _whole_bytes(x: np.ndarray) -> bool:
    return bool(x.min() >= 0 and x.max() <= 255 and _whole(x))


def _whole(x: np.ndarray) -> bool:
    return x.dtype.kind != "f" or all((part == np.rint(part)).all() for part in _parts(x))


def _parts(x: np.ndarray) -> list[np.ndarray]:
    """Views of about a million values each, so that the copies that arithmetic makes stay small."""
    return np.array_split(x, min(len(x), x.size // 2**20 + 1))


def _as_bytes(x: np.ndarray, bounds: Range) -> Tensor:
    if bounds != BYTES or (x.dtype != np.uint8 and not _whole_bytes(x)):
        x = np.concatenate([to_bytes(part, bounds) for part in _parts(x)])
    return torch.from_numpy(np.require(x, np.uint8, ["C", "W"]))


def _as_tokens(x: np.ndarray) -> Tensor:
    if x.size and (x.min() < 0 or not _whole(x)):
        raise DataError("tokens must be whole numbers from 0 up. Check the inputs, and dataset.kind.")
    return torch.from_numpy(np.require(x[:, None] if x.ndim == 1 else x, np.int64, ["C", "W"]))


def _as_floats(x: np.ndarray, bounds: Range) -> Tensor:
    if bounds == UNIT:
        return torch.from_numpy(np.require(x, np.float32, ["C", "W"]))
    black, white = bounds
    scaled = np.empty(x.shape, np.float32)
    np.subtract(x, black, out=scaled, dtype=np.float64)
    return torch.from_numpy(scaled).div_(white - black)


def _channels_first(x: np.ndarray) -> np.ndarray:
    if x.ndim in (1, 3):
        return x[:, None]
    if x.ndim == 4 and x.shape[3] in _CHANNEL_COUNTS and x.shape[3] < x.shape[1]:
        return x.transpose(0, 3, 1, 2)
    return x
