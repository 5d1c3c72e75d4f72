"""MNIST, Fashion-MNIST, CIFAR-10 and CIFAR-100, in torchvision's folder layout."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import datasets

from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.location import data_folder, ensure_files
from cl_bench.errors import DataError
from cl_bench.options import checked


@checked
def mnist(data_dir: Path | None = None, download: bool = True) -> Dataset:
    """70,000 handwritten digits (LeCun, Cortes and Burges)."""
    return _load("mnist", datasets.MNIST, data_folder(data_dir), download)


@checked
def fashion_mnist(data_dir: Path | None = None, download: bool = True) -> Dataset:
    """70,000 grey images of clothes in 10 classes (Xiao, Rasul and Vollgraf 2017)."""
    return _load("fashion_mnist", datasets.FashionMNIST, data_folder(data_dir), download)


@checked
def cifar10(data_dir: Path | None = None, download: bool = True) -> Dataset:
    """60,000 colour images in 10 classes (Krizhevsky 2009)."""
    return _load("cifar10", datasets.CIFAR10, data_folder(data_dir), download)


@checked
def cifar100(data_dir: Path | None = None, download: bool = True) -> Dataset:
    """60,000 colour images in 100 classes (Krizhevsky 2009)."""
    return _load("cifar100", datasets.CIFAR100, data_folder(data_dir), download)


def _layout(source: Any) -> tuple[list[Path], list[Path]]:
    """The archives that torchvision downloads, and the files that it then reads."""
    if issubclass(source, datasets.MNIST):
        archives = [Path(source.__name__, "raw", name) for name, _ in source.resources]
        return archives, [archive.with_suffix("") for archive in archives]
    names = [name for name, _ in source.train_list + source.test_list] + [source.meta["filename"]]
    return [Path(source.filename)], [Path(source.base_folder, name) for name in names]


def _load(name: str, source: Any, root: Path, download: bool) -> Dataset:
    archives, files = _layout(source)
    at_hand = [archive for archive in archives if (root / archive).is_file()]

    def fetch(staging: Path) -> None:
        # torchvision unpacks an archive that it finds in place, and downloads only the rest.
        for archive in at_hand:
            (staging / archive).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / archive, staging / archive)
        source(staging, download=True)

    ensure_files(source.__name__, root, files, fetch, download)
    try:
        train, test = source(root, train=True), source(root, train=False)
        classes: list[int | str] = list(range(len(train.classes)))
        return Dataset(name, _split(train, len(classes)), _split(test, len(classes)), classes)
    except (AssertionError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            f"The {source.__name__} files in {root / files[0].parent} are damaged. "
            "Delete that folder to download them again, or put good copies in it."
        ) from error


def _split(loaded: Any, n_classes: int) -> Split:
    x, y = torch.as_tensor(loaded.data), np.asarray(loaded.targets)
    if len(x) != len(y) or y.max() >= n_classes:
        raise ValueError("the labels do not belong to the images")
    return Split(x.unsqueeze(1) if x.ndim == 3 else x.permute(0, 3, 1, 2).contiguous(), y)
