"""A data set from a folder per class."""

from pathlib import Path

import numpy as np
import torch
from pydantic import PositiveInt

from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.folder_layout import list_splits
from cl_bench.data.image_cache import cached_images
from cl_bench.data.location import data_folder
from cl_bench.data.pixels import PixelRange, require_variety
from cl_bench.data.stratify import fixed_test_mask
from cl_bench.errors import DataError
from cl_bench.options import Name, Share, checked


@checked
def image_folder(
    path: Path,
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
    test_share: Share = 0.2,
    data_dir: Path | None = None,
    test_folder: Name | None = None,
    pixel_range: PixelRange | None = None,
) -> Dataset:
    """Class folders directly under `path`, or under its `train` and `test` folders.

    Images are scaled and centre-cropped to `size` (height, width), and decoded once, into a cache under
    `data_dir` that is read from disk as needed. `pixel_range` gives the values of black and white in images
    of more than 8 bits; by default it is measured on the training images.
    """
    root = path.expanduser().resolve()
    try:
        train, test = list_splits(str(root), test_folder)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Check dataset.path.") from error

    numbered = all(name.isdecimal() and str(int(name)) == name for name in train)
    names = sorted(train, key=int) if numbered else sorted(train, key=str.casefold)
    files = [file for split in (train, test) for name in names for file in split.get(name, ())]
    labels = np.concatenate([np.repeat(range(len(names)), [len(s.get(n, ())) for n in names]) for s in (train, test)])
    n_listed = sum(map(len, train.values()))
    is_test = np.arange(len(files)) >= n_listed if test else fixed_test_mask(labels, test_share)
    order, n_train = is_test.argsort(kind="stable"), int((~is_test).sum())
    shape = (size, size) if isinstance(size, int) else size
    cache = data_folder(data_dir) / "image_cache"
    images, digest, ranges = cached_images(root, [files[row] for row in order], n_train, shape, pixel_range, cache)
    require_variety(images[:n_train], str(root))
    x, y = torch.from_numpy(images), labels[order]
    splits = Split(x[:n_train], y[:n_train]), Split(x[n_train:], y[n_train:])
    classes = [int(name) if numbered else name for name in names]
    return Dataset("image_folder", *splits, classes, inputs_digest=digest, pixel_ranges=ranges)
