"""Decodes image files once, to check and to hash them, and keeps the pixels in an array on disk if there is room."""

import json
import os
import shutil
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
import xxhash
from filelock import FileLock
from torch import Tensor

from cl_bench.data.image_files import decode, deep_values, read_header
from cl_bench.data.image_source import ImageFiles
from cl_bench.data.pixels import BYTES, Range, Ranges, byte_range, deep_range, require_contrast
from cl_bench.data.sources import MemoryMap, Source
from cl_bench.errors import DataError
from cl_bench.files import replacing

LONGEST_DEFAULT_SIDE = 128
LARGEST_TENSOR = 2 * 10**9
"""In bytes. A larger cache is read by rows, so that a run's memory does not grow with it."""
_VERSION = 3
"""Raised whenever a file would be decoded to other pixels, or the summary changes, so that older caches are rebuilt."""
_MOST_PIXELS = 2**26
_CHUNK_BYTES = 2**22
_SAMPLED_VALUES = 2**20


@dataclass(frozen=True)
class Summary:
    """What a pass over all the images found."""

    row_shape: tuple[int, ...]
    ranges: Ranges
    digest: str
    other_proportions: bool
    """Whether any image's proportions are not those of a row."""


@dataclass(frozen=True)
class ImageCache:
    """The decoded form of `files`, of which the first `n_train` set the scale. The options are `image_folder`'s."""

    root: Path
    files: list[str]
    n_train: int
    size: tuple[int, int] | None
    pixel_range: Range | None
    whole: bool
    keep: bool | None
    workers: int

    def open(self, cache: Path) -> tuple[Tensor | Source, Tensor | Source, Summary]:
        """The training and the test images, as (N, C, H, W) bytes. A file added, removed or changed is noticed."""
        options = f"{self.root} {self.size}{self.pixel_range or ''}{' whole' * self.whole}"
        folder = cache / xxhash.xxh3_64_hexdigest(os.fsencode(options))
        try:
            listing, modified = self._listing()
            array = folder / f"{listing}.npy"
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                summary = self._summary(array)
                splits = slice(0, self.n_train), slice(self.n_train, len(self.files))
                train, test = (self._rows(rows, array, summary, modified) for rows in splits)
        except OSError as error:
            raise DataError(f"Cannot use {error.filename}: {error.strerror}.") from error
        except (EOFError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"The image cache {folder} is damaged. Delete it.") from error
        return train, test, summary

    def _listing(self) -> tuple[str, np.ndarray]:
        """A hash of the files' names, sizes and times, and each one's time of change."""
        listing = xxhash.xxh3_128(f"{_VERSION} {self.n_train}".encode())
        modified = []
        for file in self.files:
            status = os.stat(file)  # noqa: PTH116 (a Path per file would double the time of a cached load)
            listing.update(os.fsencode(f"{file}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
            modified.append(status.st_mtime_ns)
        return listing.hexdigest(), np.array(modified)

    def _summary(self, array: Path) -> Summary:
        """From its file, unless that is absent, or the array is and should now be written."""
        path = array.with_suffix(".json")
        if path.exists():
            stored = json.loads(path.read_text())
            ranges = {kind: tuple(bounds) for kind, bounds in stored["ranges"].items()}
            summary = Summary(**stored | {"row_shape": tuple(stored["row_shape"]), "ranges": ranges})
            if array.exists() or not self._keeps(summary.row_shape, array.parent):
                return summary
        for stale in array.parent.glob("*.*"):
            stale.unlink()
        summary = self._decode_all(array)
        with replacing(path) as file:
            file.write(json.dumps(asdict(summary)).encode())
        return summary

    def _rows(self, rows: slice, array: Path, summary: Summary, modified: np.ndarray) -> Tensor | Source:
        if self.keep is False or not array.exists():
            files = self.files[rows]
            return ImageFiles(files, summary.row_shape, summary.ranges, self.whole, self.workers, modified[rows])
        if array.stat().st_size > LARGEST_TENSOR:
            return MemoryMap(array, rows.start, rows.stop, self.workers)
        return torch.from_numpy(np.asarray(np.load(array, mmap_mode="c"))[rows])

    def _keeps(self, row_shape: tuple[int, ...], folder: Path) -> bool:
        """Whether to write the array. Unasked, it takes at most half of the disk that is free."""
        needed = len(self.files) * int(np.prod(row_shape))
        free = shutil.disk_usage(folder).free
        if self.keep and needed > free:
            raise DataError(
                f"The decoded images take {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
                "Lower dataset.size, set data_dir, or set dataset.cache=false."
            )
        return needed <= free / 2 if self.keep is None else self.keep

    def _decode_all(self, array: Path) -> Summary:
        headers = [read_header(file) for file in self.files]
        shapes = Counter(header.shape for header in headers)
        height, width = self.size or _default_size(shapes)
        if height * width > _MOST_PIXELS:
            raise DataError(f"Images of {height:,} by {width:,} pixels are too large to train on. Lower dataset.size.")
        colours = 1 if all(header.grey for header in headers) else 3
        row_shape = (colours + self.whole, height, width)
        keeps = self._keeps(row_shape, array.parent)
        if self.pixel_range is None:
            ranges = _measure_ranges(self.files, [header.kind for header in headers], self.n_train)
        else:
            ranges = {"byte": BYTES, "integer": self.pixel_range, "float": self.pixel_range}

        images = ImageFiles(self.files, row_shape, ranges, self.whole, self.workers)
        digest = xxhash.xxh3_128(repr(images.shape).encode())
        chunks = images.chunks(np.arange(len(images)), max(1, _CHUNK_BYTES // images.row_bytes))
        with ExitStack() as stack:
            file = stack.enter_context(replacing(array)) if keeps else None
            if file is not None:
                header = {"descr": "|u1", "fortran_order": False, "shape": images.shape}
                np.lib.format.write_array_header_1_0(file, header)
            for chunk in stack.enter_context(closing(chunks)):
                digest.update(chunk.numpy().data)
                if file is not None:
                    file.write(chunk.numpy().data)
        # A side that was rounded to whole pixels loses nothing.
        other_proportions = any(abs(down * width - across * height) > max(down, across) for down, across in shapes)
        return Summary(row_shape, ranges, digest.hexdigest(), other_proportions)


def _default_size(shapes: Counter[tuple[int, int]]) -> tuple[int, int]:
    height, width = shapes.most_common(1)[0][0]
    scale = min(1, LONGEST_DEFAULT_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _measure_ranges(files: list[str], kinds: list[str], n_train: int) -> Ranges:
    """The range of each kind of pixel, from the training images, or from the test images if only they have it."""
    ranges = {}
    present = set(kinds)
    for kind in sorted(present):
        rows = [row for row, other in enumerate(kinds) if other == kind]
        measured = [files[row] for row in rows if row < n_train] or [files[row] for row in rows]
        if kind != "byte":
            ranges[kind] = _deep_range(measured, beside_bytes="byte" in present)
        else:
            ranges[kind] = _byte_range(measured) if len(present) == 1 else BYTES
    return ranges


def _byte_range(files: list[str]) -> Range:
    """The first image that is not dim settles it, and that is nearly always the first of all."""
    brightest = 0
    for file in files:
        header = read_header(file)
        brightest = max(brightest, int(decode(file, header.shape, header.grey).max()))
        if brightest and byte_range(brightest) == BYTES:
            break
    return byte_range(brightest)


def _deep_range(files: list[str], beside_bytes: bool) -> Range:
    low = np.inf
    high = -np.inf
    samples = []
    rng = np.random.default_rng(0)
    for file in files:
        values = deep_values(file).ravel()
        low = min(low, float(values.min()))
        high = max(high, float(values.max()))
        samples.append(values[rng.integers(len(values), size=min(len(values), _SAMPLED_VALUES // len(files) + 1))])
    bounds = deep_range(low, high, beside_bytes)
    require_contrast(np.concatenate(samples), bounds)
    return bounds
