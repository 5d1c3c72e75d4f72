"""Label, group and task columns as an index per row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cl_bench.errors import DataError
from cl_bench.tables.cells import column_key

MAX_VALUES = 1000

Indexed = tuple[np.ndarray, list[int | str]]
"""An index per row, and the name that each index stands for."""


def indices(columns: Sequence[pd.Series], at_least: int = 1) -> Indexed:
    """Names are in sorted order. Several columns give their intersections."""
    parts = [_indices(column, at_least) for column in columns]
    if len(parts) == 1:
        return parts[0]
    found, codes = np.unique(np.stack([codes for codes, _ in parts], axis=1), axis=0, return_inverse=True)
    return codes.ravel(), [" & ".join(str(names[i]) for i, (_, names) in zip(row, parts, strict=True)) for row in found]


def _indices(column: pd.Series, at_least: int) -> Indexed:
    names = column.cat.categories.tolist()
    if not at_least <= len(names) <= MAX_VALUES:
        raise DataError(
            f"the column '{column.name}' must have {at_least} to {MAX_VALUES:,} values, and has {len(names):,}."
        )
    numbers = pd.to_numeric(pd.Series(names), errors="coerce")
    keys = numbers.tolist() if numbers.notna().all() else list(map(column_key, names))
    order = sorted(range(len(names)), key=keys.__getitem__)
    return np.argsort(order)[column.cat.codes], [names[index] for index in order]
