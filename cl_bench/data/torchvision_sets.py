"""MNIST, Fashion-MNIST, CIFAR-10 and CIFAR-100, in torchvision's folder layout."""

import gzip
import tarfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import datasets
from torchvision.datasets.utils import extract_archive

from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.download import download_file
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


def _layout(source: Any) -> tuple[list[str], dict[Path, str], list[Path]]:
    """As torchvision has them: the mirrors, each archive with its MD5, and the files that the archives hold."""
    if issubclass(source, datasets.MNIST):
        archives = {Path(source.__name__, "raw", name): md5 for name, md5 in source.resources}
        return source.mirrors, archives, [archive.with_suffix("") for archive in archives]
    names = [name for name, _ in source.train_list + source.test_list] + [source.meta["filename"]]
    files = [Path(source.base_folder, name) for name in names]
    return [source.url.removesuffix(source.filename)], {Path(source.filename): source.tgz_md5}, files


def _load(name: str, source: Any, root: Path, download: bool) -> Dataset:
    mirrors, archives, files = _layout(source)

    def fetch(staging: Path) -> None:
        for archive, md5 in archives.items():
            packed = root / archive
            if not packed.is_file():
                packed = staging / archive
                download_file(packed, f"md5:{md5}", mirrors)
            (staging / archive).parent.mkdir(parents=True, exist_ok=True)
            try:
                extract_archive(packed, staging / archive.parent)
            except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
                raise DataError(f"{packed} is damaged ({error}). Delete it to download it again.") from error
        if missing := [file.name for file in files if not (staging / file).is_file()]:
            raise DataError(f"{packed} does not hold {missing[0]}. Delete it to download it again.")

    at_hand = all((root / archive).is_file() for archive in archives)
    ensure_files(source.__name__, root, files, fetch, download or at_hand)
    n_classes = 100 if source is datasets.CIFAR100 else 10
    try:
        if issubclass(source, datasets.MNIST):
            arrays = [
                _map_idx(root / file) for file in sorted(files, key=lambda file: ("t10k" in file.name, file.name))
            ]
            pairs = [(arrays[0][:, None], arrays[1]), (arrays[2][:, None], arrays[3])]
        else:
            sets = [source(root, train=train) for train in (True, False)]
            pairs = [(np.ascontiguousarray(loaded.data.transpose(0, 3, 1, 2)), loaded.targets) for loaded in sets]
        train, test = (Split(torch.from_numpy(x), np.array(y, dtype=np.int64)) for x, y in pairs)
        if any(split.y.shape != split.x.shape[:1] or split.y.max() >= n_classes for split in (train, test)):
            raise ValueError("the labels do not belong to the images")
    except (OSError, RuntimeError, ValueError) as error:
        raise DataError(
            f"The {source.__name__} files in {root / files[0].parent} are damaged. "
            "Delete that folder to download them again, or put good copies in it."
        ) from error
    return Dataset(name, train, test, list(range(n_classes)))


def _map_idx(path: Path) -> np.ndarray:
    """Mapped, so that a sweep's workers share the pages. torchvision's two copies take a fifth of a run."""
    content = np.asarray(np.memmap(path, np.uint8, mode="c"))
    if bytes(content[:4]) not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
        raise ValueError("not an IDX file of bytes")
    header = 4 + 4 * int(content[3])
    return content[header:].reshape(content[4:header].view(">i4"))
