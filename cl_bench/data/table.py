"""A data set from a CSV, Parquet or ARFF file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt

from cl_bench.data.dataset import Dataset, Split, Unsplit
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
    inputs: Name | list[Name] | None = None,
    categorical: Name | list[Name] | None = None,
    missing: Name | list[Name] | None = None,
    positive: bool | int | Name | None = None,
) -> Dataset:
    """A table whose column `label` is to be predicted from its `inputs`: by default all others, the group included.

    Several `group` columns give their intersections. For `scenarios.Given`, tasks are the values of the column
    `task`, or `windows` equal runs of rows in the order of the column `time` (or of the file). A window is
    tested on its last rows, other tasks on a stratified share.

    `categorical` lists columns whose numbers are codes, `missing` the file's own marks for a missing value,
    and `positive` is the positive one of two classes.
    """
    from cl_bench.tables.cells import column_key, refuse_text_in_some_tasks
    from cl_bench.tables.names import indices
    from cl_bench.tables.reading import Roles, as_list, input_columns, notation_of, read_table

    if task is not None and (time is not None or windows is not None):
        raise ConfigError("Give dataset.task, or dataset.time and dataset.windows, not both.")
    roles = Roles(group=group, task=task, time=time, inputs=inputs, ignore=ignore, categorical=categorical)
    notation = notation_of(decimal, missing)
    frame = read_table(path, label, roles, notation, encoding)
    try:
        if time is not None:
            frame = frame.iloc[_time_order(frame[column_key(time)])]
        columns = {"y": indices([frame[column_key(label)]], at_least=2)}
        if group:
            columns["group"] = indices([frame[column_key(name)] for name in as_list(group)])
        task_order = None
        if task is not None:
            named = frame[column_key(task)]
            columns["task"] = indices([named])
            task_order = named.cat.categories.tolist() if named.cat.ordered else None
        in_time_order = time is not None or windows is not None
        if in_time_order:
            columns["task"], is_test = _windows(len(frame), windows or 5, test_share)
        else:
            # Without a task column, any class may be a task of its own.
            is_test = fixed_test_mask(columns["y"][0], test_share, columns.get("task", columns["y"])[0])
        facts = {"positive": positive, "task_order": task_order, "unsplit": Unsplit(is_test, test_share)}
        features = input_columns(frame, label, roles)
        if "task" in columns:
            declared = map(column_key, [*as_list(categorical), *as_list(group)])
            refuse_text_in_some_tasks(features.drop(columns=list(declared), errors="ignore"), columns["task"][0])
        return from_frame("table", features, columns, is_test, notation=notation, in_time_order=in_time_order, **facts)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def from_frame(name: str, inputs: pd.DataFrame, columns: dict[str, Any], is_test: np.ndarray, **facts: Any) -> Dataset:
    """`columns` holds (index per row, values) for `y`, and optionally for `group` and `task`.

    `facts` are further fields of the data set.
    """
    if is_test.all() or not is_test.any():
        raise DataError("it has too few rows for a training and a test split.")
    train, test = (
        Split(torch.zeros(int(rows.sum()), 1), **{key: codes[rows] for key, (codes, _) in columns.items()})
        for rows in (~is_test, is_test)
    )
    groups, tasks = (columns[key][1] if key in columns else None for key in ("group", "task"))
    frames = (inputs[~is_test], inputs[is_test])
    return Dataset(name, train, test, columns["y"][1], groups, tasks, frames=frames, **facts)


def _time_order(column: pd.Series) -> np.ndarray:
    import pandas as pd

    if column.dtype == "category":
        numbers = pd.to_numeric(column.cat.categories, errors="coerce")
        if numbers.notna().all():
            return numbers.to_numpy()[column.cat.codes].argsort(kind="stable")
        # Only ISO dates, as 01/02/2024 could be either of two days.
        moments = pd.to_datetime(column.cat.categories, format="ISO8601", utc=True, errors="coerce")
        if (unread := pd.Series(moments.isna()[column.cat.codes], column.index)).any():
            raise DataError(
                f"row {unread.idxmax()} has '{column[unread.idxmax()]}' in the column '{column.name}'. "
                "Times must be numbers, or dates such as 2024-02-01 or 2024-02-01 13:30. "
                "For a column that names periods, use dataset.task."
            )
        return moments.asi8[column.cat.codes].argsort(kind="stable")
    return column.to_numpy().argsort(kind="stable")


def _windows(n_rows: int, count: int, test_share: float) -> tuple[tuple[np.ndarray, list[int | str]], np.ndarray]:
    if count > n_rows // 2:
        raise DataError(f"its {n_rows:,} rows cannot make {count:,} windows.")
    window, position = np.divmod(np.arange(n_rows) * count, n_rows)
    return (window, [f"window {index + 1}" for index in range(count)]), position / n_rows >= 1 - test_share
