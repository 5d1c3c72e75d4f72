"""A table file as a frame of numeric and categorical columns, indexed by the file's row numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cl_bench.errors import DataError
from cl_bench.tables.cells import Notation, as_found, as_names, column_key
from cl_bench.tables.formats import read_cells

MAX_BYTES = 4 * 10**9
MAX_CATEGORIES = 1000
Names = str | Sequence[str] | None


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _keys(*lists: Names) -> list[str]:
    return [column_key(name) for names in lists for name in as_list(names)]


def notation_of(decimal: str, missing: Names) -> Notation:
    return Notation("," if decimal == "comma" else ".", as_list(missing))


@dataclass(frozen=True)
class Roles:
    """What the user says of the columns, beside the label. Each field is the config key of that name."""

    group: Names = None
    task: str | None = None
    time: str | None = None
    inputs: Names = None
    ignore: Names = None
    categorical: Names = None

    def is_input(self, key: str) -> bool:
        if key in _keys(self.ignore):
            return False
        return key not in _keys(self.task, self.time) if self.inputs is None else key in _keys(self.inputs)


def read_table(
    path: Path,
    label: str,
    roles: Roles | None = None,
    notation: Notation | None = None,
    encoding: str | None = None,
    **csv_options: Any,
) -> pd.DataFrame:
    """The columns that have a role, under their `column_key`. `csv_options` go to pandas."""
    path = path.expanduser()
    roles = roles or Roles()
    notation = notation or Notation()
    as_written = _keys(label, roles.group, roles.task, roles.categorical)
    try:
        cells = read_cells(path, MAX_BYTES, label, as_written, encoding, decimal=notation.decimal, **csv_options)
        return tidy(cells, label, roles, notation)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8 or as Parquet, "
            "or set its encoding, such as dataset.encoding=cp1252 or utf-16 (online: stream.encoding)."
        ) from error
    except (DataError, ValueError, LookupError, pd.errors.ParserWarning) as error:
        raise DataError(f"{path}: {str(error).strip()}") from None


def tidy(cells: pd.DataFrame, label: str, roles: Roles, notation: Notation) -> pd.DataFrame:
    """Gives each column its type. The label, group, task and time must have a value in every row."""
    # A column without a name is a spreadsheet's margin or a saved row index.
    cells = cells.rename(columns=column_key).drop(columns=["", "unnamed: 0"], errors="ignore")
    names = _keys(label, roles.group, roles.task)
    required = names + _keys(roles.time)
    for key in required + _keys(roles.inputs, roles.ignore, roles.categorical):
        if key not in cells:
            raise DataError(f"there is no column '{key}'. The columns are {list(cells.columns[:30])}.")
    columns = {}
    for key in cells.columns.unique():
        if key in names:
            columns[key] = as_names(only_column(cells, key), notation, keep_case=key in _keys(roles.categorical))
        elif key in _keys(roles.categorical):
            columns[key] = as_found(only_column(cells, key).astype("category"), notation)
        elif key in required or roles.is_input(key):
            columns[key] = as_found(only_column(cells, key), notation)
    frame = pd.DataFrame(columns).dropna(how="all")
    if frame.empty:
        raise DataError("it has no rows of data.")
    for key in required:
        if (missing := frame[key].isna()).any():
            raise DataError(f"row {missing.idxmax()} has no value in the column '{key}'.")
    return frame


def only_column(frame: pd.DataFrame, key: str) -> pd.Series:
    """The column of that name, which a header may repeat as long as it repeats the cells too."""
    found = frame[key]
    if isinstance(found, pd.Series):
        return found
    first, *others = (column for _, column in found.items())
    if not all(first.equals(other) for other in others):
        raise DataError(
            f"two columns are named '{key}', and they differ. Rename one, or leave both out with "
            "dataset.ignore or dataset.inputs (online: the same keys of stream)."
        )
    return first


def input_columns(frame: pd.DataFrame, label: str, roles: Roles) -> pd.DataFrame:
    """The columns that a model gets, checked to be fit for one."""
    if column_key(label) in _keys(roles.inputs):
        raise DataError(f"the label '{label}' cannot be an input. Take it out of dataset.inputs (or stream.inputs).")
    inputs = frame[[key for key in frame if key != column_key(label) and roles.is_input(key)]]
    if inputs.columns.empty:
        raise DataError("no column is left as an input.")
    for key, column in inputs.select_dtypes("category").items():
        distinct = len(column.cat.categories)
        found = f"the column '{key}' has {distinct:,} distinct texts"
        advice = "List it in dataset.ignore (online: stream.ignore)"
        if distinct > MAX_CATEGORIES:
            raise DataError(f"{found}, and the limit is {MAX_CATEGORIES:,} categories. {advice}.")
        if distinct > max(20, len(column) // 2) and key not in _keys(roles.categorical, roles.group):
            raise DataError(
                f"{found}, such as '{column.cat.categories[0]}', so it looks like names, dates or free text. "
                f"{advice}, or in categorical if they are categories."
            )
    return inputs
