"""A data set from a folder per class."""

import os
import sys
from pathlib import Path

import numpy as np
import torch
from pydantic import PositiveInt

from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.image_cache import cached_images
from cl_bench.data.location import data_folder
from cl_bench.data.stratify import fixed_test_mask
from cl_bench.errors import DataError
from cl_bench.options import Share, checked

MAX_IMAGES = 5_000_000
_EXTENSIONS = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
_TRAIN, _TEST = ("train", "training"), ("test", "testing", "val", "valid", "validation")


@checked
def image_folder(
    path: Path,
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
    test_share: Share = 0.2,
    data_dir: Path | None = None,
) -> Dataset:
    """Class folders directly under `path`, or under its `train` and `test` folders.

    Images are scaled and centre-cropped to `size` (height, width), and decoded once, into a cache under
    `data_dir` that is read from disk as needed.
    """
    root = path.expanduser().resolve()
    try:
        folders = {entry.name.lower(): entry.path for entry in _entries(str(root)) if entry.is_dir()}
        train_folder, test_folder = (
            next((folders[n] for n in names if n in folders), None) for names in (_TRAIN, _TEST)
        )
        # A class may well be called "train", beside "car": a split's folder holds folders.
        if train_folder is not None and not any(entry.is_dir() for entry in _entries(train_folder)):
            train_folder = None
        train = _list_classes(train_folder or str(root))
        test = _list_classes(test_folder) if train_folder and test_folder else {}
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}. Check dataset.path.") from error
    if unknown := sorted(test.keys() - train.keys()):
        raise DataError(f"{test_folder} has the class '{unknown[0]}', which {train_folder} lacks.")

    numbered = all(name.isdecimal() and str(int(name)) == name for name in train)
    names = sorted(train, key=int) if numbered else sorted(train, key=str.casefold)
    files = [file for split in (train, test) for name in names for file in split.get(name, ())]
    labels = np.concatenate([np.repeat(range(len(names)), [len(s.get(n, ())) for n in names]) for s in (train, test)])
    n_listed = sum(map(len, train.values()))
    is_test = np.arange(len(files)) >= n_listed if test else fixed_test_mask(labels, test_share)
    order, n_train = is_test.argsort(kind="stable"), int((~is_test).sum())
    shape = (size, size) if isinstance(size, int) else size
    images, digest = cached_images(root, [files[row] for row in order], shape, data_folder(data_dir) / "image_cache")
    x, y = torch.from_numpy(images), labels[order]
    splits = Split(x[:n_train], y[:n_train]), Split(x[n_train:], y[n_train:])
    return Dataset("image_folder", *splits, [int(name) if numbered else name for name in names], inputs_digest=digest)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _SYSTEM_FILES]
    return sorted(visible, key=lambda entry: entry.name)


def _refuse_classes_below(folder: str, subfolders: dict[str, set[str]]) -> None:
    """Folders that hold the same subfolders are more likely splits or domains than classes."""
    names = [name for name, inner in subfolders.items() if inner]
    if len(names) > 1 and len(shared := sorted(set.intersection(*(subfolders[name] for name in names)))) > 1:
        raise DataError(
            f"In {folder}, {names[0]} and {names[1]} both hold the folders {shared[0]} and {shared[1]}, so it is not "
            "clear which are the classes. Lay the images out as CLASS/, or as train/CLASS/ and test/CLASS/."
        )


def _list_classes(folder: str) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    others: list[str] = []
    total = 0
    subfolders: dict[str, set[str]] = {}
    for class_folder in (entry for entry in _entries(folder) if entry.is_dir()):
        images, pending = classes.setdefault(class_folder.name, []), [class_folder.path]
        while pending:
            for entry in _entries(pending.pop()):
                (pending if entry.is_dir() else images if entry.name.lower().endswith(_EXTENSIONS) else others).append(
                    entry.path
                )
            # After the first listing, what is pending is the class folder's own subfolders.
            if class_folder.name not in subfolders:
                subfolders[class_folder.name] = {Path(inner).name for inner in pending}
            if total + len(images) > MAX_IMAGES:
                raise DataError(f"{folder} has more than {MAX_IMAGES:,} images, which is the limit.")
        if not images:
            raise DataError(f"{class_folder.path} has no images ({', '.join(_EXTENSIONS)}). Fill it or remove it.")
        total += len(images)
    _refuse_classes_below(folder, subfolders)
    if len(classes) < 2:
        raise DataError(
            f"{folder} must hold a folder of images for each class, and at least two; it has {len(classes)}."
        )
    if others:
        print(f"note: {len(others):,} files are not images and were passed over, such as {others[0]}.", file=sys.stderr)
    return classes
