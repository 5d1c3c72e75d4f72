"""A data set from any `torch.utils.data.Dataset`."""

from typing import Any

import numpy as np
from PIL import Image

from cl_bench.data.arrays import MAX_BYTES, from_arrays
from cl_bench.data.dataset import Dataset
from cl_bench.data.pixels import InputKind, Range, require_variety
from cl_bench.errors import DataError


def from_torch(
    train: Any,
    test: Any = None,
    test_share: float = 0.2,
    positive: int | str | None = None,
    pixel_range: Range | None = None,
    kind: InputKind | None = None,
) -> Dataset:
    """Read items `(x, y)` or `(x, y, group)` into memory, once: a random transform is drawn only that once.

    `x` is a tensor, an array or a PIL image. Without `test`, a fixed stratified share is held out.
    `pixel_range` and `kind` are those of `from_arrays`.
    """
    splits = {"": train} if test is None else {"_train": train, "_test": test}
    arrays = {key + suffix: values for suffix, items in splits.items() for key, values in _read(items).items()}
    dataset = from_arrays(arrays, type(train).__name__, test_share, positive, pixel_range, kind)
    require_variety(dataset.train.x, dataset.name)
    return dataset


def _as_array(value: Any) -> np.ndarray:
    # The numbers of these modes are places in a palette, inks or hues, and not brightness.
    if isinstance(value, Image.Image) and value.mode in ("P", "PA", "CMYK", "YCbCr", "HSV"):
        value = value.convert("RGB")
    return value.numpy(force=True) if hasattr(value, "is_cpu") else np.asarray(value)


def _read(items: Any) -> dict[str, np.ndarray]:
    name, length = type(items).__name__, len(items) if hasattr(items, "__len__") else None
    indexed = length is not None and not hasattr(items, "__iter__")
    columns: dict[str, list[np.ndarray]] = {}
    for index, item in enumerate(map(items.__getitem__, range(len(items))) if indexed else items):
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise DataError(f"Item {index} of {name} is not (x, y) or (x, y, group).")
        for key, value in zip(("x", "y", "group"), item, strict=False):
            columns.setdefault(key, []).append(_as_array(value))
        first, latest = columns["x"][0], columns["x"][-1]
        if latest.shape != first.shape:
            raise DataError(f"Item {index} of {name} has shape {latest.shape}, and item 0 has {first.shape}.")
        if (latest.dtype == np.uint8) != (first.dtype == np.uint8):
            raise DataError(
                f"Item {index} of {name} holds {latest.dtype}, and item 0 holds {first.dtype}, so their scales may "
                "differ. Convert them to one type, or use dataset=image_folder."
            )
        if (length or index) * first.nbytes > MAX_BYTES:
            raise DataError(f"{name} passes the limit of {MAX_BYTES / 1e9:.0f} GB in memory. Use dataset=image_folder.")
    if not columns:
        raise DataError(f"{name} is empty.")
    return {key: np.stack(values) for key, values in columns.items()}
