"""A data set from a CSV or Parquet file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt

from cl_bench.data.dataset import Dataset, Split
from cl_bench.data.stratify import fixed_test_mask
from cl_bench.errors import ConfigError, DataError
from cl_bench.options import Name, Share, checked

if TYPE_CHECKING:
    import pandas as pd


@checked
def table(
    path: Path,
    label: Name,
    group: Name | list[Name] | None = None,
    task: Name | None = None,
    time: Name | None = None,
    windows: PositiveInt | None = None,
    ignore: Name | list[Name] | None = None,
    test_share: Share = 0.2,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] = "point",
) -> Dataset:
    """Every other column is an input, the group included. Several `group` columns give their intersections.

    For `scenarios.Given`, tasks are the values of the column `task`, or `windows` equal runs of rows in the
    order of the column `time` (or of the file). A window is tested on its last rows, other tasks on a
    stratified share.
    """
    from cl_bench.tables.encoding import indices
    from cl_bench.tables.reading import as_list, column_key, input_columns, read_table

    if task is not None and (time is not None or windows is not None):
        raise ConfigError("Give dataset.task, or dataset.time and dataset.windows, not both.")
    groups = as_list(group)
    named = [name for name in (task, time) if name is not None]
    frame = read_table(path, label, [*groups, *named], ignore, encoding=encoding, decimal=decimal)
    try:
        if time is not None:
            frame = frame.iloc[_time_order(frame[column_key(time)])]
        columns = {"y": indices([frame[column_key(label)]], at_least=2)}
        if groups:
            columns["group"] = indices([frame[column_key(name)] for name in groups])
        if time is not None or windows is not None:
            columns["task"], is_test = _windows(len(frame), windows or 5, test_share)
        else:
            if task is not None:
                columns["task"] = indices([frame[column_key(task)]])
            is_test = fixed_test_mask(columns["y"][0], test_share, None if task is None else columns["task"][0])
        return from_frame("table", input_columns(frame, label, named, ignore), columns, is_test)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def from_frame(name: str, inputs: pd.DataFrame, columns: dict[str, Any], is_test: np.ndarray) -> Dataset:
    """`columns` holds (index per row, values) for `y`, and optionally for `group` and `task`."""
    from pandas.util import hash_pandas_object

    if is_test.all() or not is_test.any():
        raise DataError("it has too few rows for a training and a test split.")
    hashes = torch.from_numpy(hash_pandas_object(inputs, index=False).to_numpy().astype(np.int64))[:, None]
    train, test = (
        Split(hashes[rows], **{key: codes[rows] for key, (codes, _) in columns.items()}) for rows in (~is_test, is_test)
    )
    names = [columns[key][1] if key in columns else None for key in ("group", "task")]
    return Dataset(name, train, test, columns["y"][1], names[0], names[1], frames=(inputs[~is_test], inputs[is_test]))


def _time_order(column: pd.Series) -> np.ndarray:
    import pandas as pd

    if column.dtype == "category":
        # Only ISO dates, as 01/02/2024 could be either of two days.
        moments = pd.to_datetime(column.cat.categories, format="ISO8601", utc=True, errors="coerce")
        if (unread := pd.Series(moments.isna()[column.cat.codes], column.index)).any():
            raise DataError(
                f"row {unread.idxmax()} has '{column[unread.idxmax()]}' in the column '{column.name}'. "
                "Times must be numbers, or dates such as 2024-02-01 or 2024-02-01 13:30."
            )
        return moments.asi8[column.cat.codes].argsort(kind="stable")
    return column.to_numpy().argsort(kind="stable")


def _windows(n_rows: int, count: int, test_share: float) -> tuple[tuple[np.ndarray, list[int | str]], np.ndarray]:
    if count > n_rows // 2:
        raise DataError(f"its {n_rows:,} rows cannot make {count:,} windows.")
    window, position = np.divmod(np.arange(n_rows) * count, n_rows)
    return (window, [f"window {index + 1}" for index in range(count)]), position >= (1 - test_share) * n_rows
