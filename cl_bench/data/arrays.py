"""Data sets from NumPy arrays, in memory or in an .npz file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from cl_bench.data.array_inputs import training_inputs
from cl_bench.data.dataset import Dataset, Split, Unsplit
from cl_bench.data.pixels import InputKind, PixelRange, Range, require_variety
from cl_bench.data.stratify import fixed_test_mask
from cl_bench.errors import ConfigError, DataError
from cl_bench.options import Name, Share, checked

MAX_BYTES = 16 * 10**9
_COLUMNS = {
    "x": ("x", "images", "data", "features", "inputs"),
    "y": ("y", "labels", "label", "targets", "target"),
    "group": ("group", "groups"),
    "task": ("task", "tasks"),
}


@checked
def npz(
    path: Path,
    test_share: Share = 0.2,
    positive: bool | int | Name | None = None,
    pixel_range: PixelRange | None = None,
    kind: InputKind | None = None,
) -> Dataset:
    """Arrays saved by `numpy.savez`, named as `from_arrays` expects. Pickled objects are never loaded."""
    path = path.expanduser()
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            size = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
            if size > MAX_BYTES:
                raise DataError(f"it unpacks to {size / 1e9:.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB.")
            dataset = from_arrays(archive, "npz", test_share, positive, pixel_range, kind)
    except FileNotFoundError:
        raise DataError(f"{path} does not exist. Check dataset.path.") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged or is not an .npz file ({error}).") from error
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    require_variety(dataset.train.x, str(path))
    return dataset


def from_arrays(
    arrays: Mapping[str, Any],
    name: str = "arrays",
    test_share: float = 0.2,
    positive: int | str | None = None,
    pixel_range: Range | None = None,
    kind: InputKind | None = None,
) -> Dataset:
    """Build a data set from `x_train`, `y_train`, `x_test` and `y_test`, or from `x` and `y` alone.

    `group` and `task` arrays are optional. `train_x`, `train_images` and `train_labels` work too, in any
    letter case. Unsplit arrays get a fixed, stratified test split. `pixel_range` gives the values that reach
    the model as 0 and 1, where the inputs are not bytes; by default it is measured on the training images.
    `kind` says what the inputs are; `numbers` and `tokens` are never scaled.

    >>> from_arrays({"x": np.zeros((10, 8, 8), np.uint8), "y": ["cat", "dog"] * 5}).classes
    ['cat', 'dog']
    """
    if kind not in (None, *get_args(InputKind)):
        raise ConfigError(f"kind={kind!r}: choose {', '.join(get_args(InputKind))}.")
    train, test = _columns(arrays, "train"), _columns(arrays, "test")
    unsplit = None
    if not train and not test and (whole := _columns(arrays, "")):
        held_out = fixed_test_mask(whole["y"], test_share, whole.get("task"))
        unsplit = Unsplit(held_out, test_share)
        train = {column: values[~held_out] for column, values in whole.items()}
        test = {column: values[held_out] for column, values in whole.items()}
    if not train or train.keys() != test.keys():
        raise DataError(
            "expected the arrays x_train, y_train, x_test and y_test, or x and y, with any group or task "
            f"array given for both splits; found {', '.join(arrays) or 'none'}."
        )
    if not len(train["y"]) or not len(test["y"]):
        raise DataError("the training and the test split each need at least one row.")
    inputs, ranges = training_inputs(train.pop("x"), test.pop("x"), pixel_range, kind)
    values = {}
    for column in train:
        if (train[column].dtype.kind == "U") != (test[column].dtype.kind == "U"):
            raise DataError(f"{column} holds text in one split and numbers in the other.")
        distinct, indices = np.unique(np.concatenate([train[column], test[column]]), return_inverse=True)
        values[column] = distinct.tolist()
        train[column], test[column] = np.split(indices, [len(train[column])])
    if untrained := np.setdiff1d(test["y"], train["y"]).tolist():
        raise DataError(f"class {values['y'][untrained[0]]!r} has test samples but no training samples.")
    splits = Split(inputs[0], **train), Split(inputs[1], **test)
    return Dataset(
        name,
        *splits,
        values["y"],
        values.get("group"),
        values.get("task"),
        positive=positive,
        unsplit=unsplit,
        pixel_ranges=ranges,
        kind=kind,
    )


def _columns(arrays: Mapping[str, Any], split: str) -> dict[str, np.ndarray]:
    """One split's arrays under their standard names; empty unless both inputs and labels are there."""
    keys = {}
    for column, aliases in _COLUMNS.items():
        spellings = {f"{a}_{b}".strip("_") for alias in aliases for a, b in [(alias, split), (split, alias)]}
        found = [key for key in arrays if key.lower() in spellings]
        if len(found) > 1:
            raise DataError(f"{' and '.join(found)} could each be the {column} array. Keep one.")
        if found:
            keys[column] = found[0]
    if not {"x", "y"} <= keys.keys():
        return {}
    columns = {}
    for column, key in keys.items():
        try:
            array = np.atleast_1d(arrays[key])
        except ValueError as error:
            raise DataError(f"{key} cannot be read ({error}). Save numbers or text, not Python objects.") from None
        columns[column] = _numbers(array, key) if column == "x" else _categories(array, key)
        if len(array) != len(columns["x"]):
            raise DataError(f"{keys['x']} has {len(columns['x'])} rows but {key} has {len(array)}.")
    return columns


def _numbers(array: np.ndarray, key: str) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise DataError(f"{key} must hold numbers, not {array.dtype}.")
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        raise DataError(f"{key} has a NaN or an infinity in row {np.argwhere(~finite)[0, 0]}.")
    return array


def _categories(array: np.ndarray, key: str) -> np.ndarray:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim != 1:
        raise DataError(f"{key} must hold one value, or a one-hot row, per sample; its shape is {array.shape}.")
    if array.dtype.kind not in "biuf":
        return np.char.decode(array) if array.dtype.kind == "S" else array.astype(str)
    if not (whole := np.isfinite(array) & (array == np.floor(array))).all():
        raise DataError(f"{key} must hold whole numbers or text; row {whole.argmin()} is {array[~whole][0]}.")
    return array.astype(np.int64)
