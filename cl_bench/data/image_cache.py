"""Decodes image files once, into an array on disk."""

import json
import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock

from cl_bench.data.image_files import decode, deep_values, read_header
from cl_bench.data.pixels import BYTES, Range, Ranges, byte_range, deep_range, require_contrast
from cl_bench.errors import DataError
from cl_bench.files import replacing

LONGEST_DEFAULT_SIDE = 128
_VERSION = 2
"""Raised whenever a file would be decoded to other pixels, so that older caches are rebuilt."""
_CHUNK_BYTES = 2**22
_SAMPLED_VALUES = 2**20


def cached_images(
    root: Path, files: list[str], n_train: int, size: tuple[int, int] | None, pixel_range: Range | None, cache: Path
) -> tuple[np.ndarray, str, Ranges]:
    """(N, C, H, W) bytes mapped from disk, their hash, and their scale, which the first `n_train` files set.

    A file that is added, removed or changed is noticed.
    """
    listing = xxhash.xxh3_128(f"{_VERSION} {n_train}".encode())
    try:
        for file in files:
            status = os.stat(file)  # noqa: PTH116 (a Path per file would double the time of a cached load)
            listing.update(os.fsencode(f"{file}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
        folder = cache / xxhash.xxh3_64_hexdigest(os.fsencode(f"{root} {size}{pixel_range or ''}"))
        folder.mkdir(parents=True, exist_ok=True)
        array, summary = (folder / f"{listing.hexdigest()}{suffix}" for suffix in (".npy", ".json"))
        with FileLock(folder / "lock"):
            if not (array.exists() and summary.exists()):
                for stale in folder.glob("*.*"):
                    stale.unlink()
                decoded = _decode_all(files, n_train, size, pixel_range, array)
                with replacing(summary) as file_of_summary:
                    file_of_summary.write(json.dumps(decoded).encode())
            digest, ranges = json.loads(summary.read_text())
            images = np.asarray(np.load(array, mmap_mode="c"))
            return images, digest, {kind: tuple(bounds) for kind, bounds in ranges.items()}
    except OSError as error:
        raise DataError(f"Cannot use {error.filename}: {error.strerror}.") from error
    except (ValueError, EOFError) as error:
        raise DataError(f"The image cache {folder} is damaged. Delete it.") from error


def _decode_all(
    files: list[str], n_train: int, size: tuple[int, int] | None, pixel_range: Range | None, path: Path
) -> tuple[str, Ranges]:
    headers = [read_header(file) for file in files]
    grey = all(header.grey for header in headers)
    if size is None:
        height, width = Counter(header.shape for header in headers).most_common(1)[0][0]
        scale = min(1, LONGEST_DEFAULT_SIDE / max(height, width))
        size = max(1, round(height * scale)), max(1, round(width * scale))
    shape = (len(files), 1 if grey else 3, *size)
    row_bytes = shape[1] * size[0] * size[1]
    if len(files) * row_bytes > (free := shutil.disk_usage(path.parent).free):
        raise DataError(
            f"The decoded images take {len(files) * row_bytes / 1e9:.1f} GB, and {path.parent} has {free / 1e9:.1f} GB "
            "free. Lower dataset.size, or set data_dir."
        )
    kinds = [header.kind for header in headers]
    if pixel_range is None:
        ranges = _measure_ranges(files, kinds, n_train)
    else:
        ranges = {"byte": BYTES, "integer": pixel_range, "float": pixel_range}

    def decode_chunk(start: int) -> bytes:
        return b"".join(decode(file, size, grey, ranges).tobytes() for file in files[start : start + rows])

    rows = max(1, _CHUNK_BYTES // row_bytes)
    workers = os.cpu_count() or 1
    digest = xxhash.xxh3_128(repr(shape).encode())
    with replacing(path) as file, ThreadPoolExecutor(workers) as pool:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        # A few chunks at a time, so that memory stays flat however many files there are.
        for first in range(0, len(files), rows * workers):
            for chunk in pool.map(decode_chunk, range(first, min(first + rows * workers, len(files)), rows)):
                file.write(chunk)
                digest.update(chunk)
    return digest.hexdigest(), ranges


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
