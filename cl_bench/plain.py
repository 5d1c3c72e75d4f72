"""Values as strict JSON holds them."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """Arrays become lists, and numbers that are not finite become None.

    >>> plain({0: (1.5, float("nan"))})
    {'0': [1.5, None]}
    """
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return str(value) if isinstance(value, np.str_) else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        # In one pass, as a record of many tasks is mostly such arrays, and is written after each task.
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"A record cannot hold a {type(value).__name__}.")
