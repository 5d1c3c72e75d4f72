"""A data set from a folder per class."""

import os
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.folder_layout import list_splits
from cl_bench.data.image_cache import ImageCache
from cl_bench.data.location import data_folder
from cl_bench.data.pixels import PixelRange, require_variety
from cl_bench.data.stratify import fixed_test_mask
from cl_bench.errors import DataError
from cl_bench.options import Name, Share, checked

_MOST_DEFAULT_WORKERS = 8


@checked
def image_folder(
    path: Path,
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
    test_share: Share = 0.2,
    data_dir: Path | None = None,
    test_folder: Name | None = None,
    pixel_range: PixelRange | None = None,
    fit: Literal["crop", "whole"] | None = None,
    cache: bool | None = None,
    workers: Annotated[int, Field(ge=0, le=256)] | None = None,
) -> Dataset:
    """Class folders directly under `path`, or under its `train` and `test` folders.

    Images are scaled and centre-cropped to `size` (height, width). With `fit="whole"` they are only shrunk to lie
    within it, and the scenario's transforms do the rest. `pixel_range` gives the values of black and white in images
    of more than 8 bits; by default it is measured on the training images.

    `cache` says whether to keep the decoded images on disk under `data_dir`, by default if there is room. Otherwise
    they are decoded as they are needed. `workers` threads decode and read ahead. Neither changes any result.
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
    order = is_test.argsort(kind="stable")
    files = [files[row] for row in order]
    labels = labels[order]
    n_train = int((~is_test).sum())

    shape = (size, size) if isinstance(size, int) else size
    whole = fit == "whole"
    if workers is None:
        workers = min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS)
    images = ImageCache(root, files, n_train, shape, pixel_range, whole, cache, workers)
    train_x, test_x, summary = images.open(data_folder(data_dir) / "image_cache")
    require_variety(train_x, str(root))
    return Dataset(
        "image_folder",
        Split(train_x, labels[:n_train]),
        Split(test_x, labels[n_train:]),
        classes=[int(name) if numbered else name for name in names],
        inputs_digest=summary.digest,
        pixel_ranges=summary.ranges,
        whole_pictures=whole,
        lost_edges=fit is None and summary.other_proportions,
    )
