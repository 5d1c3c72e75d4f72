"""Values as strict JSON holds them."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any


def plain(value: Any) -> Any:
    """Arrays become lists, and numbers that are not finite become None.

    >>> plain({0: (1.5, float("nan"))})
    {'0': [1.5, None]}
    """
    if hasattr(value, "tolist"):
        # A record of many tasks is mostly such arrays, and is written after each task.
        if getattr(getattr(value, "dtype", None), "kind", "?") in "biuf" and (abs(value + 0) < math.inf).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"A record cannot hold a {type(value).__name__}.")
