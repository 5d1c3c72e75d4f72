"""Columns to model inputs. What is learned, is learned from the rows given to `fit` alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cl_bench.errors import DataError
from cl_bench.tables.reading import column_key

MAX_CATEGORIES = 100
MAX_CELLS = 10**9
MAX_VALUES = 1000

Encoding = dict[str, dict[str, Any]]
"""By column, as plain data: `mean`, `std` and `flag_missing`, or `categories`."""


def fit(frame: pd.DataFrame) -> Encoding:
    encoding: Encoding = {}
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            counts = column.value_counts(sort=False)
            encoding[name] = {"categories": sorted(map(column_key, counts[counts > 0].nlargest(MAX_CATEGORIES).index))}
        else:
            mean, std = np.nan_to_num([column.mean(), column.std(ddof=0)]).tolist()
            # A constant column's deviation is rounding error, which would blow up its later values.
            std = std if std > 1e-9 * abs(mean) else max(abs(mean), 1.0)
            encoding[name] = {"mean": mean, "std": std, "flag_missing": bool(column.isna().any())}
    return encoding


def encode(frame: pd.DataFrame, encoding: Encoding, missing: float = 0.0) -> np.ndarray:
    """Numbers are standardised, with the mean for a missing one. A category is one-hot, and all zero if unknown."""
    widths = [len(how["categories"]) if "categories" in how else 1 + how["flag_missing"] for how in encoding.values()]
    if len(frame) * sum(widths) > MAX_CELLS:
        raise DataError(f"{len(frame):,} rows of {sum(widths):,} encoded inputs pass the limit of {MAX_CELLS:,} cells.")
    x = np.zeros((len(frame), sum(widths)), dtype=np.float32)
    for (name, how), start in zip(encoding.items(), np.cumsum([0, *widths]), strict=False):
        if name not in frame:
            raise DataError(f"The table has no column '{name}'.")
        if "categories" in how:
            column = frame[name].astype("category").cat
            positions = pd.Index(how["categories"]).get_indexer([column_key(text) for text in column.categories])
            hot = np.append(positions, -1)[column.codes]
            x[np.flatnonzero(hot >= 0), start + hot[hot >= 0]] = 1
        else:
            values = frame[name].to_numpy(float)
            x[:, start] = np.nan_to_num((values - how["mean"]) / how["std"], nan=missing)
            if how["flag_missing"]:
                x[:, start + 1] = np.isnan(values)
    return x


def indices(columns: Sequence[pd.Series], at_least: int = 1) -> tuple[np.ndarray, list[int | str]]:
    """Label, group or task columns as an index per row, and the value that each index stands for.

    Several columns give their intersections.
    """
    parts = []
    for column in columns:
        codes, distinct = pd.factorize(column, sort=True)
        if not at_least <= len(distinct) <= MAX_VALUES:
            raise DataError(
                f"the column '{column.name}' must have {at_least} to {MAX_VALUES:,} values, and has {len(distinct):,}."
            )
        values: list[int | str] = [v if isinstance(v, str) else int(v) if v == int(v) else str(v) for v in distinct]
        parts.append((codes.astype(np.int64), values))
    if len(parts) == 1:
        return parts[0]
    found, codes = np.unique(np.stack([codes for codes, _ in parts], axis=1), axis=0, return_inverse=True)
    return codes.ravel(), [
        " & ".join(str(values[i]) for i, (_, values) in zip(row, parts, strict=True)) for row in found
    ]
