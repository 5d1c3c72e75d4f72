"""One image file to pixels."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from cl_bench.data.pixels import BYTES, SIXTEEN_BITS, UNIT, Range, Ranges, depth_range, to_bytes
from cl_bench.errors import DataError

_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_BITS_PER_SAMPLE = 0x0102
_PLANAR_CONFIGURATION = 0x011C
_SAMPLE_FORMAT = 0x0153
_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Header(NamedTuple):
    """What is known of an image without decoding it. `shape` is its height and width as it is shown."""

    shape: tuple[int, int]
    grey: bool
    kind: str


def read_header(file: str) -> Header:
    with _opened(file) as image:
        turned = "exif" in image.info and image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
        grey = image.mode in ("1", "L", "LA", "F") or image.mode.startswith("I")
        return Header(image.size if turned else image.size[::-1], grey, _kind(image))


def deep_values(file: str) -> np.ndarray:
    """The colour values of an image of more than 8 bits, as they are stored."""
    with _opened(file) as image:
        return _deep_planes(image, file)[0]


def decode(
    file: str, size: tuple[int, int], grey: bool, ranges: Ranges | None = None, whole: bool = False
) -> np.ndarray:
    """(C, H, W) bytes: upright, on the data set's scale, and cropped to `size`, or kept `whole` within it."""
    with _opened(file) as opened:
        # A JPEG can be decoded at a fraction of its size, for a fraction of the work.
        opened.draft(None, (2 * max(size),) * 2)
        kind = _kind(opened)
        image = opened if kind == "byte" else _eight_bit(opened, file, kind, ranges)
        if "exif" in image.info:
            image = ImageOps.exif_transpose(image)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if grey else "RGB")
        if kind == "byte" and (bounds := (ranges or {}).get("byte", BYTES)) != BYTES:
            image = Image.fromarray(to_bytes(np.asarray(image), bounds))
        if whole:
            return _within(image, size)
        if image.size != size[::-1]:
            image = ImageOps.fit(image, size[::-1])
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _within(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """The picture in the top left corner, shrunk if it must be, and a last channel that is white where it lies."""
    scale = min(1, size[0] / image.height, size[1] / image.width)
    height = max(1, round(image.height * scale))
    width = max(1, round(image.width * scale))
    picture = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)))
    row = np.zeros((picture.shape[2] + 1, *size), np.uint8)
    row[:-1, :height, :width] = picture.transpose(2, 0, 1)
    row[-1, :height, :width] = 255
    return row


@contextmanager
def _opened(file: str) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(file) as image:
            yield image
    except _UNREADABLE as error:
        raise DataError(f"{file} cannot be read as an image ({error}). Replace it or remove it.") from error


def _tags(image: ImageFile.ImageFile) -> Mapping[int, Any]:
    """A TIFF file's."""
    return getattr(image, "tag_v2", {})


def _kind(image: ImageFile.ImageFile) -> str:
    if image.mode == "F":
        return "float"
    tags = _tags(image)
    if tags.get(_PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1 and max(tags[_BITS_PER_SAMPLE]) > 8:
        raise ValueError("Pillow misreads 16-bit colour that is stored plane by plane; save it interleaved, or as PNG")
    return "integer" if image.mode.startswith("I") or _sixteen_bit_layout(image) else "byte"


def _sixteen_bit_layout(image: ImageFile.ImageFile) -> str | None:
    """Pillow's name for the layout of a file with several channels of 16 bits, such as `RGB;16B`."""
    if not image.tile or image.format not in ("PNG", "TIFF", "PPM"):
        return None
    codec, _, _, arguments = image.tile[0]
    if codec == "ppm" and arguments == ("RGB", 65535):
        return "RGB;16B"
    layout = arguments[0] if isinstance(arguments, tuple) else arguments
    return layout if isinstance(layout, str) and ";16" in layout and len(image.getbands()) > 1 else None


def _unpacked_as(file: str, layout: str) -> np.ndarray:
    with Image.open(file) as image:
        image.tile = [
            tile._replace(
                codec_name="raw" if tile.codec_name == "ppm" else tile.codec_name,
                args=(layout, *tile.args[1:]) if image.format == "TIFF" and isinstance(tile.args, tuple) else layout,
            )
            for tile in image.tile
        ]
        return np.asarray(image)


def _deep_planes(image: ImageFile.ImageFile, file: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The colour values at full depth, and the opacity as bytes if the image has any."""
    layout = _sixteen_bit_layout(image)
    if layout is None:
        values = np.asarray(image)
        # Pillow holds all 32-bit integers as signed.
        if image.format == "TIFF" and image.mode == "I" and _tags(image).get(_SAMPLE_FORMAT, (1,))[0] == 1:
            values = values.view(np.uint32)
        if not np.isfinite(values).all():
            raise ValueError("it has pixels that are NaN or infinite")
        return values, None
    if layout == "LA;16B":
        stored = _unpacked_as(file, "RGBA")
        return stored[..., 0].astype(np.uint16) << 8 | stored[..., 1], stored[..., 2]
    # Pillow keeps only the high byte of each channel. Told the opposite byte order, it keeps the low one.
    high = _unpacked_as(file, layout)
    low = _unpacked_as(file, layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]])
    values = high.astype(np.uint16) << 8 | low
    if image.mode == "CMYK":
        light = 1 - values / 65535
        return np.rint(65535 * light[..., :3] * light[..., 3:]), None
    return values[..., :3], high[..., 3] if image.mode == "RGBA" else None


def _eight_bit(deep: ImageFile.ImageFile, file: str, kind: str, ranges: Ranges | None) -> Image.Image:
    values, opacity = _deep_planes(deep, file)
    image = Image.fromarray(to_bytes(values, _range_of(values, file, kind, ranges)))
    if opacity is not None:
        image.putalpha(Image.fromarray(opacity))
    if "exif" in deep.info:
        image.info["exif"] = deep.info["exif"]
    return image


def _range_of(values: np.ndarray, file: str, kind: str, ranges: Ranges | None) -> Range:
    if ranges is not None and kind in ranges:
        return ranges[kind]
    if ranges is None and kind == "integer":
        return SIXTEEN_BITS
    # Training had no such file. Only one that plainly uses its container's whole range can be scaled alone.
    whole = SIXTEEN_BITS if kind == "integer" else UNIT
    if values.min() < 0 or depth_range(values.max()) != whole:
        raise DataError(
            f"{file} holds {kind}s from {values.min():g} to {values.max():g}. No training image was of that kind, so "
            "it is not known which value is white. Save it as the training images were saved."
        )
    return whole
