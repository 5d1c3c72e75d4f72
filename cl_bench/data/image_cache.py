"""Decodes image files once, into an array on disk."""

import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xxhash
from filelock import FileLock
from PIL import Image, ImageOps

from cl_bench.errors import DataError
from cl_bench.files import replacing

LONGEST_DEFAULT_SIDE = 128
_CHUNK_BYTES = 2**22
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)


def cached_images(root: Path, files: list[str], size: tuple[int, int] | None, cache: Path) -> tuple[np.ndarray, str]:
    """(N, C, H, W) bytes mapped from disk, and their hash. A file that is added, removed or changed is noticed."""
    listing = xxhash.xxh3_128()
    try:
        for file in files:
            status = os.stat(file)  # noqa: PTH116 (a Path per file would double the time of a cached load)
            listing.update(os.fsencode(f"{file}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
        folder = cache / xxhash.xxh3_64_hexdigest(os.fsencode(f"{root} {size}"))
        folder.mkdir(parents=True, exist_ok=True)
        array, digest = (folder / f"{listing.hexdigest()}{suffix}" for suffix in (".npy", ".hash"))
        with FileLock(folder / "lock"):
            if not (array.exists() and digest.exists()):
                for stale in folder.glob("*.*"):
                    stale.unlink()
                content = _decode_all(files, size, array)
                with replacing(digest) as file_of_digest:
                    file_of_digest.write(content.encode())
            return np.asarray(np.load(array, mmap_mode="c")), digest.read_text()
    except OSError as error:
        raise DataError(f"Cannot use {error.filename}: {error.strerror}.") from error
    except (ValueError, EOFError) as error:
        raise DataError(f"The image cache {folder} is damaged. Delete it.") from error


def _describe(file: str) -> tuple[tuple[int, int], bool]:
    """Height and width as the image is shown, and whether it is grey. Reads only the header."""
    try:
        with Image.open(file) as image:
            turned = "exif" in image.info and image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
            return image.size if turned else image.size[::-1], image.mode in ("1", "L", "LA", "I", "I;16", "I;16B", "F")
    except _UNREADABLE as error:
        raise _bad_image(file, error) from error


def decode(file: str, size: tuple[int, int], grey: bool) -> np.ndarray:
    try:
        with Image.open(file) as opened:
            # A JPEG can be decoded at a fraction of its size, for a fraction of the work.
            opened.draft(None, (2 * max(size),) * 2)
            image = ImageOps.exif_transpose(opened) if "exif" in opened.info else opened
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
            elif image.mode == "F":
                raise ValueError("its pixels are floats, of no known range")
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            image = image.convert("L" if grey else "RGB")
            if image.size != size[::-1]:
                image = ImageOps.fit(image, size[::-1])
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    except _UNREADABLE as error:
        raise _bad_image(file, error) from error


def _bad_image(file: str, error: Exception) -> DataError:
    return DataError(f"{file} cannot be read as an image ({error}). Replace it or remove it.")


def _decode_all(files: list[str], size: tuple[int, int] | None, path: Path) -> str:
    headers = [_describe(file) for file in files]
    grey = all(is_grey for _, is_grey in headers)
    if size is None:
        height, width = Counter(shape for shape, _ in headers).most_common(1)[0][0]
        scale = min(1, LONGEST_DEFAULT_SIDE / max(height, width))
        size = max(1, round(height * scale)), max(1, round(width * scale))
    shape = (len(files), 1 if grey else 3, *size)
    row_bytes = shape[1] * size[0] * size[1]
    if len(files) * row_bytes > (free := shutil.disk_usage(path.parent).free):
        raise DataError(
            f"The decoded images take {len(files) * row_bytes / 1e9:.1f} GB, and {path.parent} has {free / 1e9:.1f} GB "
            "free. Lower dataset.size, or set data_dir."
        )

    def decode_chunk(start: int) -> bytes:
        return b"".join(decode(file, size, grey).tobytes() for file in files[start : start + rows])

    rows, workers, digest = (
        max(1, _CHUNK_BYTES // row_bytes),
        os.cpu_count() or 1,
        xxhash.xxh3_128(repr(shape).encode()),
    )
    with replacing(path) as file, ThreadPoolExecutor(workers) as pool:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        # A few chunks at a time, so that memory stays flat however many files there are.
        for first in range(0, len(files), rows * workers):
            for chunk in pool.map(decode_chunk, range(first, min(first + rows * workers, len(files)), rows)):
                file.write(chunk)
                digest.update(chunk)
    return digest.hexdigest()
