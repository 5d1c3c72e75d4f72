"""Columns to model inputs.

Each statistic is fitted on the training rows of the first task that can give it, and is never fitted again.
So a later task changes no earlier task's inputs, and an earlier one hides nothing of a later one.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from cl_bench.errors import DataError
from cl_bench.tables.cells import NA_MARKS, Notation, as_numbers, column_key
from cl_bench.tables.reading import only_column

MAX_CELLS = 10**9
_ROUNDING = 1e-12
LINEAR_UP_TO = 5.0
"""Standard deviations. Beyond them an input grows as a logarithm, so that it cannot drown the others."""

Encoding = dict[str, dict[str, Any]]
"""By column, as plain data. Text has `categories`. Numbers have `mean`, `std` and `flag_missing`, and may have:

- `task`: the task that gave `std`, or None if none did. Before it, the standardised input is 0.
- `flag_change` and `constant`: the first task had next to no other value. An input flags any other.
- `linear_up_to`, and the file's `notation`.
"""


def fit(frame: pd.DataFrame, rows_by_task: Sequence[np.ndarray], notation: Notation) -> Encoding:
    encoding: Encoding = {}
    for name, column in frame.items():
        if column.dtype == "category":
            encoding[name] = {"categories": _fit_categories(column, rows_by_task)}
        else:
            encoding[name] = {**_fit_numbers(column.to_numpy(), rows_by_task), "notation": asdict(notation)}
    return encoding


def _fit_categories(column: pd.Series, rows_by_task: Sequence[np.ndarray]) -> list[str]:
    """Task by task, so that those of a later task come last."""
    keys = [column_key(name) for name in column.cat.categories]
    codes = column.cat.codes.to_numpy()
    found: list[str] = []
    for rows in rows_by_task:
        found += sorted(keys[code] for code in pd.unique(codes[rows]) if code >= 0)
    return list(dict.fromkeys(found))


def _fit_numbers(values: np.ndarray, rows_by_task: Sequence[np.ndarray]) -> dict[str, Any]:
    missing = np.isnan(values)
    first = values[rows_by_task[0][~missing[rows_by_task[0]]]]
    constant = _constant(first)
    how: dict[str, Any] = {
        "mean": None,
        "std": 1.0,
        "task": None,
        "flag_missing": bool(missing.any() and any(missing[rows].any() for rows in rows_by_task)),
        "flag_change": constant is not None or not len(first),
        "constant": constant,
        "linear_up_to": LINEAR_UP_TO,
    }
    for task, rows in enumerate(rows_by_task):
        own = values[rows]
        own = own[_informative(own, how)]
        if not len(own):
            continue
        if how["mean"] is None:
            how["mean"] = float(own.mean())
        if std := _deviation(own, how["mean"]):
            return how | {"std": std, "task": task}
    return how | {"mean": how["mean"] or 0.0}


def _constant(values: np.ndarray) -> float | None:
    """The value that all have but a stray few, whose spread would say nothing of the column's scale."""
    if not len(values):
        return None
    median = float(np.median(values[:: 1 + len(values) // 1000]))
    return median if _equal(values, median).mean() >= 0.99 else None


def _equal(values: np.ndarray, constant: float) -> np.ndarray:
    return np.abs(values - constant) <= _ROUNDING * abs(constant)


def _deviation(values: np.ndarray, mean: float) -> float:
    """The root mean square about `mean`, or 0 where that is only rounding error."""
    std = float(np.sqrt(np.square(values - mean).mean()))
    return std if std > _ROUNDING * abs(mean) else 0.0


def _informative(values: np.ndarray, how: dict[str, Any]) -> np.ndarray:
    """Which values are neither missing nor the first task's constant."""
    present = ~np.isnan(values)
    if how.get("constant") is None:
        return present
    return present & ~_equal(values, how["constant"])


def fit_stream(frame: pd.DataFrame) -> Encoding:
    """For rows that come one by one: a number is measured from its column's first, and is not scaled.

    The input of a category, or of a missing value, is 0 until the first row that has it.
    """
    encoding: Encoding = {}
    for name, column in frame.items():
        if column.dtype == "category":
            encoding[name] = {"categories": [column_key(text) for text in column.dropna().unique()]}
        else:
            present = column.dropna()
            first = float(present.iloc[0]) if len(present) else 0.0
            encoding[name] = {"mean": first, "std": 1.0, "flag_missing": len(present) < len(column)}
    return encoding


def encode(
    frame: pd.DataFrame, encoding: Encoding, task_of_row: np.ndarray | None = None, missing: float = 0.0
) -> np.ndarray:
    """Numbers are standardised, with `missing` for a missing one. A category is one-hot, and all zero if unknown."""
    widths = {name: _width(how) for name, how in encoding.items()}
    if len(frame) * sum(widths.values()) > MAX_CELLS:
        raise DataError(
            f"{len(frame):,} rows of {sum(widths.values()):,} encoded inputs pass the limit of {MAX_CELLS:,} cells. "
            f"The widest column is '{max(widths, key=widths.__getitem__)}': list it in dataset.ignore "
            "(online: stream.ignore), or use fewer rows."
        )
    x = np.zeros((len(frame), sum(widths.values())), dtype=np.float32)
    start = 0
    for name, how in encoding.items():
        if name not in frame:
            raise DataError(f"The table has no column '{name}'.")
        column = only_column(frame, name)
        if "categories" in how:
            hot = _positions(column, how["categories"])
            x[np.flatnonzero(hot >= 0), start + hot[hot >= 0]] = 1
        else:
            values = column.to_numpy(float)
            x[:, start] = _standardised(values, how, task_of_row, missing)
            if how["flag_missing"]:
                x[:, start + 1] = np.isnan(values)
            if how.get("flag_change"):
                x[:, start + widths[name] - 1] = _informative(values, how)
        start += widths[name]
    return x


def encode_new(frame: pd.DataFrame, encoding: Encoding, notation: Notation) -> np.ndarray:
    """A user's DataFrame, read by the rules that the training file was. `notation` is for an encoding without one."""
    frame = frame.rename(columns=column_key)
    columns = {name: only_column(frame, name) for name in encoding if name in frame}
    for name, column in columns.items():
        how = encoding[name]
        if "categories" in how:
            columns[name] = _as_written(column, how["categories"])
        else:
            columns[name] = as_numbers(column, Notation(**how["notation"]) if "notation" in how else notation)
    return encode(pd.DataFrame(columns, frame.index), encoding)


def _as_written(column: pd.Series, categories: list[str]) -> pd.Series:
    """With the categories' own spelling for values that pandas holds as times, or as numbers of another spelling."""
    if pd.api.types.is_datetime64_any_dtype(column):
        moments = pd.to_datetime(categories, format="ISO8601", errors="coerce", utc=True)
        known = {moment: name for moment, name in zip(moments, categories, strict=True) if moment is not pd.NaT}
        return pd.to_datetime(column, utc=True).map(known).astype(object)
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        return column
    names = {float(name.replace(",", ".")): name for name in categories if re.fullmatch(r"-?\d+,\d{1,2}", name)}
    names |= {float(name == "true"): name for name in categories if name in ("false", "true")}
    return column.astype(object).replace(names) if names else column


def _width(how: dict[str, Any]) -> int:
    return len(how["categories"]) if "categories" in how else 1 + how["flag_missing"] + how.get("flag_change", 0)


def _standardised(
    values: np.ndarray, how: dict[str, Any], task_of_row: np.ndarray | None, missing: float
) -> np.ndarray:
    task = how.get("task", 0)
    if task is None:
        return np.zeros(len(values))
    scores = (values - how["mean"]) / how["std"]
    limit = how.get("linear_up_to", np.inf)
    far = np.flatnonzero(np.abs(scores) > limit)
    scores[far] = np.sign(scores[far]) * (limit + np.log1p(np.abs(scores[far]) - limit))
    scores[~_informative(values, how)] = missing
    if task and task_of_row is not None:
        scores[task_of_row < task] = 0
    return scores


def _positions(column: pd.Series, categories: list[str]) -> np.ndarray:
    """Each row's place among the categories, or -1. pandas may have read a code as a number, or a name as NaN."""
    found = column.astype("category").cat
    values = found.categories.tolist()
    places = pd.Index(categories).get_indexer([column_key(value) for value in values])
    numbers = pd.to_numeric(pd.Series(categories, dtype=object), errors="coerce").to_numpy()
    for index, value in enumerate(values):
        if type(value) not in (int, float):
            continue
        matches = np.flatnonzero(numbers == value)
        if len(matches) > 1:
            raise DataError(
                f"{value} in the column '{column.name}' could be '{categories[matches[0]]}' or "
                f"'{categories[matches[1]]}'. Read the column as text, with pandas' dtype=str."
            )
        if len(matches):
            places[index] = matches[0]
    marks = [place for place, name in enumerate(categories) if name in NA_MARKS]
    return np.append(places, marks[0] if len(marks) == 1 else -1)[found.codes]
