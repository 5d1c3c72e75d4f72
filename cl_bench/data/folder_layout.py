"""Which files of a folder of images belong to which split and class."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from cl_bench.errors import DataError

Classes = dict[str, list[str]]
"""Each class's image files."""

MAX_IMAGES = 5_000_000
_EXTENSIONS = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation", "eval", "evaluation")


def list_splits(root: str, test_folder: str | None) -> tuple[Classes, Classes]:
    """The training images, and the test images if they have a folder. Whatever is left out is named in a note."""
    folders = _folders(root)
    # A class may well be called "train", beside "car": a split's folder holds folders.
    train_folder = next((folder for folder in _named(folders, _TRAIN) if _folders(folder.path)), None)
    if train_folder is None:
        if test_folder is not None:
            raise DataError(f"dataset.test_folder is set, but {root} has no train folder of classes.")
        if _named(folders, _TRAIN) and _named(folders, _TEST):
            raise DataError(
                f"The images in the train folder of {root} have no classes. "
                "Lay them out as train/CLASS/ and test/CLASS/, and point dataset.path at the folder above."
            )
        return _list_classes(root), {}

    train = _list_classes(train_folder.path)
    others = [folder for folder in folders if folder is not train_folder]
    if test_folder is None:
        chosen = _choose_test_folder(others, train)
    elif (chosen := next((folder for folder in others if folder.path == str(Path(root, test_folder))), None)) is None:
        names = ", ".join(folder.name for folder in others) or "none"
        raise DataError(f"dataset.test_folder={test_folder} is not a folder beside {train_folder.path} ({names}).")
    test = {} if chosen is None else _read_annotations(chosen) or _list_classes(chosen.path)
    if chosen is not None and (unknown := sorted(test.keys() - train.keys())):
        raise DataError(f"{chosen.path} has the class '{unknown[0]}', which {train_folder.path} lacks.")

    tested_on = chosen.path if chosen else f"a share of {train_folder.path}"
    for folder in others:
        if folder is not chosen:
            reason = "is not used" if _has_labels(folder, train) else "has no folders of classes, and is not used"
            _note(f"{folder.path} {reason}. The test images are {tested_on}; dataset.test_folder chooses others.")
    _note_loose_images(root)
    return train, test


def _choose_test_folder(folders: list[os.DirEntry[str]], train: Classes) -> os.DirEntry[str] | None:
    named = _named(folders, _TEST)
    if labelled := [folder for folder in named if _has_labels(folder, train)]:
        return labelled[0]
    for folder in folders:
        if folder not in named and any(map(_is_image, _files(folder.path))):
            raise DataError(
                f"{folder.path} lies beside the training folder, and it is not clear what it is for. To test on it, "
                f"set dataset.test_folder={folder.name}. To leave it out, point dataset.path at the training folder."
            )
    return None


def _has_labels(split: os.DirEntry[str], train: Classes) -> bool:
    """Unlabelled images lie loose, or in one folder such as `images` or `unknown`."""
    names = [folder.name for folder in _folders(split.path)]
    return len(names) > 1 or any(name in train for name in names) or _annotations(split).is_file()


def _annotations(split: os.DirEntry[str]) -> Path:
    return Path(split.path, f"{split.name}_annotations.txt")


def _read_annotations(split: os.DirEntry[str]) -> Classes:
    """Tiny-ImageNet's `val/images`, whose `val_annotations.txt` has lines of a file's name, a tab and its class."""
    table = _annotations(split)
    images = Path(split.path, "images")
    if not table.is_file() or [folder.name for folder in _folders(split.path)] not in ([], ["images"]):
        return {}
    class_of: dict[str, str] = {}
    for number, line in enumerate(table.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        cells = [cell.strip(' "') for cell in line.split("\t" if "\t" in line else None)]
        if not any(cells):
            continue
        if len(cells) < 2 or class_of.setdefault(cells[0], cells[1]) != cells[1]:
            raise DataError(f"Line {number} of {table} must give a new file's name, a tab and its class: {line!r}.")
    classes: Classes = {}
    for file in filter(_is_image, _files(split.path)):
        if Path(file).name not in class_of:
            raise DataError(f"{table} does not give the class of {file}. Add a line for it, or remove it.")
        classes.setdefault(class_of.pop(Path(file).name), []).append(file)
    if class_of:
        raise DataError(f"{table} lists {next(iter(class_of))}, which is not in {images}.")
    return classes


def _list_classes(folder: str) -> Classes:
    classes: Classes = {}
    others: list[str] = []
    subfolders: dict[str, set[str]] = {}
    total = 0
    for class_folder in _folders(folder):
        images = classes[class_folder.name] = []
        entries = _entries(class_folder.path)
        subfolders[class_folder.name] = {entry.name for entry in entries if entry.is_dir()}
        for file in _files_among(entries):
            (images if _is_image(file) else others).append(file)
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
        _note(f"{len(others):,} files are not images and were passed over, such as {others[0]}.")
    _note_loose_images(folder)
    return classes


def _refuse_classes_below(folder: str, subfolders: dict[str, set[str]]) -> None:
    """A folder that holds the same subfolders as another, or the other classes, is a split or a domain."""
    advice = (
        "so it is not clear which are the classes. Lay the images out as CLASS/, or as train/CLASS/ and test/CLASS/."
    )
    names = [name for name, inner in subfolders.items() if inner]
    if len(names) > 1 and len(shared := sorted(set.intersection(*(subfolders[name] for name in names)))) > 1:
        raise DataError(
            f"In {folder}, {names[0]} and {names[1]} both hold the folders {shared[0]} and {shared[1]}, {advice}"
        )
    for name in names:
        if len(shared := sorted(subfolders[name] & subfolders.keys() - {name})) > 1:
            raise DataError(f"In {folder}, {shared[0]} and {shared[1]} are both beside {name} and within it, {advice}")


def _note_loose_images(folder: str) -> None:
    if loose := [entry.path for entry in _entries(folder) if _is_image(entry.name) and not entry.is_dir()]:
        _note(f"{len(loose):,} images are in no class's folder and were passed over, such as {loose[0]}.")


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _is_image(file: str) -> bool:
    return file.lower().endswith(_EXTENSIONS)


def _named(folders: list[os.DirEntry[str]], names: tuple[str, ...]) -> list[os.DirEntry[str]]:
    """Those with one of these names, in the names' order."""
    return [folder for name in names for folder in folders if folder.name.lower() == name]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _SYSTEM_FILES]
    return sorted(visible, key=lambda entry: entry.name)


def _folders(folder: str) -> list[os.DirEntry[str]]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _files(folder: str) -> Iterator[str]:
    return _files_among(_entries(folder))


def _files_among(entries: list[os.DirEntry[str]]) -> Iterator[str]:
    """The files, and then those of each folder, last folder first. A data set's fingerprint depends on this order."""
    yield from (entry.path for entry in entries if not entry.is_dir())
    for entry in reversed(entries):
        if entry.is_dir():
            yield from _files(entry.path)
