"""A table file as a frame of numeric and categorical columns, indexed by the file's row numbers."""

import csv
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cl_bench.errors import DataError
from cl_bench.extras import import_extra

MAX_BYTES = 4 * 10**9
Names = str | Sequence[str] | None
_MOST_DISTINCT = 1000
_TITLE_ROWS = 50
_PACKED = (".gz", ".bz2", ".xz", ".zip", ".xls", ".xlsx", ".ods")
_DELIMITERS = ",;\t|"
_MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
_NUMBER_LIKE = r"[-+−(]?[$€£]? ?[\d.,' \u00a0\u202f]*\d[\d.,' \u00a0\u202f]* ?[%$€£)]?"  # noqa: RUF001


def column_key(name: object) -> str:
    """Columns and categories are the same whatever their letter case and the spaces around them."""
    return _neat(name).casefold()


def _neat(text: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def input_columns(frame: pd.DataFrame, label: str, *others: Names) -> pd.DataFrame:
    """The frame without those columns, checked to be fit for a model."""
    dropped = {column_key(name) for names in (label, *others) for name in as_list(names)}
    inputs = frame.drop(columns=list(dropped), errors="ignore")
    if inputs.columns.empty:
        raise DataError("no column is left as an input.")
    for name, column in inputs.select_dtypes("category").items():
        if (distinct := len(column.cat.categories)) > min(_MOST_DISTINCT, max(20, len(column) // 2)):
            raise DataError(
                f"the column '{name}' has {distinct:,} distinct texts, such as '{column.cat.categories[0]}', "
                "so it looks like names, dates or free text. List it in dataset.ignore (online: stream.ignore)."
            )
    return inputs


def read_table(
    path: Path, label: str, named: Sequence[str] = (), ignore: Names = None, **csv_options: Any
) -> pd.DataFrame:
    """Columns come back under their `column_key`. `label` and the `named` ones must have a value in every row.

    `csv_options` are `decimal` (point or comma), and pandas' `encoding` and `names` for a file without a header.
    """
    path = path.expanduser()
    csv_options["decimal"] = "," if csv_options.get("decimal") == "comma" else "."
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError(f"it has {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB.")
        if path.suffix.lower() in _PACKED:
            raise DataError(f"a {path.suffix} file is not read. Unpack it, or save it as CSV UTF-8 or as Parquet.")
        frame = (
            _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_csv(path, label, **csv_options)
        )
        return tidy(frame, [label, *named], as_list(ignore), csv_options["decimal"])
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {csv_options.get('encoding') or 'UTF-8'} text. Save it as CSV UTF-8 or as Parquet, "
            "or set its encoding, such as dataset.encoding=cp1252 or utf-16 (online: stream.encoding)."
        ) from error
    except (DataError, ValueError, LookupError, pd.errors.ParserWarning) as error:
        raise DataError(f"{path}: {str(error).strip()}") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    import_extra("pyarrow", "parquet")
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(range(1, len(frame) + 1))


def _read_csv(path: Path, label: str, encoding: str | None = None, **options: Any) -> pd.DataFrame:
    encoding = encoding or "utf-8-sig"
    if "names" not in options:
        with path.open(encoding=encoding, newline="") as file:
            header_row, options["sep"], names = _find_header(file, label)
        # Not `skiprows`, which overlooks some quotes, and so takes a line break in a cell for a new row.
        above, options["header"], options["names"] = header_row + 1, header_row, range(len(names))
    else:
        above, names = 0, options["names"]
    with warnings.catch_warnings():
        # pandas only warns when it drops the cells beyond the header's last column.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        frame = pd.read_csv(
            path,
            encoding=encoding,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            **options,
        )
    return frame.set_axis(names, axis=1).set_axis(range(above + 1, above + 1 + len(frame)))


def _find_header(file: TextIO, label: str) -> tuple[int, str, list[str]]:
    """The header is the first row that has the label's name in a cell, and that row shows the delimiter."""
    readings = []
    for delimiter in _DELIMITERS:
        file.seek(0)
        # By the wrong delimiter, a closing quote can look like the start of an endless cell.
        with suppress(csv.Error):
            rows = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for row, cells in enumerate(islice(rows, _TITLE_ROWS)):
                readings.append((row, delimiter, cells))
    if not readings:
        raise DataError("the file is empty.")
    headers = [reading for reading in readings if column_key(label) in map(column_key, reading[2])]
    if headers := [reading for reading in headers if sum(map(bool, reading[2])) > 1]:
        return min(headers, key=lambda reading: (reading[0], -len(reading[2])))
    widest = max(readings, key=lambda reading: len(reading[2]))[2]
    raise DataError(
        f"no header row has the label column '{label}' beside others. The columns seem to be {widest[:30]}."
    )


def tidy(
    frame: pd.DataFrame, required: Sequence[str] = (), ignore: Sequence[str] = (), decimal: str = "."
) -> pd.DataFrame:
    # A column without a name is a spreadsheet's margin or a saved row index.
    frame = frame.rename(columns=column_key).drop(columns=["", "unnamed: 0"], errors="ignore")
    if frame.columns.has_duplicates:
        raise DataError(f"two columns are named '{frame.columns[frame.columns.duplicated()][0]}'.")
    for name in [*required, *ignore]:
        if column_key(name) not in frame:
            raise DataError(f"there is no column '{name}'. The columns are {list(frame.columns[:30])}.")
    needed = [column_key(name) for name in required]
    frame = frame.drop(columns=[key for key in map(column_key, ignore) if key not in needed])
    frame = pd.DataFrame({name: _typed(frame[name], name in needed, decimal) for name in frame}).dropna(how="all")
    if frame.empty:
        raise DataError("it has no rows of data.")
    for name in needed:
        if (missing := frame[name].isna()).any():
            raise DataError(f"row {missing.idxmax()} has no value in the column '{name}'.")
    return frame


def _typed(column: pd.Series, required: bool, decimal: str) -> pd.Series:
    """Floats, or categories in sorted order. Text is looked at once per distinct value."""
    if pd.api.types.is_datetime64_any_dtype(column):
        column = column.astype(str).where(column.notna())
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        codes, distinct = pd.factorize(column)
        texts = pd.Series(distinct.astype(object), dtype=object).map(_neat)
        keys = texts.astype(str).str.casefold()
        absent = keys.isin(_MISSING)
        points = keys if decimal == "." else keys.str.replace(".", "x").str.replace(decimal, ".")
        numbers = pd.to_numeric(points.where(~absent), errors="coerce")
        if not _is_numeric(column, codes, texts, numbers.notna(), absent):
            # "NA" or "None" may well be the name of a class or of a group.
            keys = keys.where(keys != "" if required else ~absent)
            merged, _ = pd.factorize(keys, sort=True)
            names = texts.groupby(merged).min().drop(-1, errors="ignore")
            return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], names.to_numpy()), column.index)
        column = pd.Series(np.append(numbers.to_numpy(float), np.nan)[codes], column.index, name=column.name)
    column = column.astype(float)
    if (infinite := np.isinf(column)).any():
        raise DataError(f"row {infinite.idxmax()} has an infinity in the column '{column.name}'.")
    return column


def _is_numeric(column: pd.Series, codes: np.ndarray, texts: pd.Series, parsed: pd.Series, absent: pd.Series) -> bool:
    """A column that is mostly numbers must be all numbers: taking it for categories would be a silent misreading."""
    stray = ~parsed & ~absent
    if not stray.any():
        return bool(parsed.any())
    rows = np.bincount(codes[codes >= 0], minlength=len(texts))
    number_like = parsed | (texts.astype(str).str.fullmatch(_NUMBER_LIKE) & ~absent)
    if rows[number_like].sum() <= 0.8 * rows[~absent].sum():
        return False
    first = int(stray.to_numpy().argmax())
    advice = "Mend the cell, or list the column in dataset.ignore (online: stream.ignore)."
    if number_like.iloc[first]:
        advice = (
            "Save plain numbers, without units or thousands separators; "
            "for decimal commas, set dataset.decimal=comma (online: stream.decimal)."
        )
    raise DataError(
        f"row {column.index[(codes == first).argmax()]} has '{texts.iloc[first]}' in the column '{column.name}', "
        f"which otherwise looks numeric. {advice}"
    )
