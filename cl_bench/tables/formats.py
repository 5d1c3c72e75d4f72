"""A file's cells, under its own column names and indexed by its row numbers.

A column that the file declares to hold categories has that dtype.
"""

import bz2
import csv
import gzip
import lzma
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import pandas as pd

from cl_bench.errors import DataError
from cl_bench.extras import import_extra
from cl_bench.tables.cells import column_key

_TITLE_ROWS = 50
_DELIMITERS = ",;\t|"
_COMPRESSIONS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_READ = (".xls", ".xlsx", ".ods", ".tar", ".tgz", ".zst", ".7z")


def read_cells(
    path: Path, max_bytes: int, label: str, as_written: Collection[str], encoding: str | None, **csv_options: Any
) -> pd.DataFrame:
    """`as_written` holds the keys of the columns that a CSV file must give as text."""
    encoding = encoding or "utf-8-sig"
    if (size := path.stat().st_size) > max_bytes:
        raise DataError(f"it has {size / 1e9:.1f} GB, and the limit is {max_bytes / 1e9:.0f} GB.")
    with _unpacked(path, max_bytes) as plain:
        suffix = plain.suffix.lower()
        if suffix in _NOT_READ:
            raise DataError(f"a {suffix} file is not read. Unpack it, or save it as CSV UTF-8 or as Parquet.")
        if suffix in (".parquet", ".pq"):
            return _read_parquet(plain)
        if suffix == ".arff":
            return _read_arff(plain, encoding)
        return _read_csv(plain, label, as_written, encoding, **csv_options)


@contextmanager
def _unpacked(path: Path, max_bytes: int) -> Iterator[Path]:
    """The file, or a temporary one with what it holds compressed, whose size is known before it is parsed."""
    suffix = path.suffix.lower()
    if suffix not in (*_COMPRESSIONS, ".zip"):
        yield path
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        try:
            if suffix == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(path))
                name = _only_file(archive)
                packed = stack.enter_context(archive.open(name))
            else:
                name = path.stem
                packed = stack.enter_context(_COMPRESSIONS[suffix](path))
            plain = folder / f"table{Path(name).suffix}"
            with plain.open("wb") as file:
                while chunk := packed.read(2**20):
                    if file.tell() + len(chunk) > max_bytes:
                        raise DataError(f"unpacked, it passes the limit of {max_bytes / 1e9:.0f} GB.")
                    file.write(chunk)
        except (EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise DataError(f"it cannot be unpacked ({error}).") from error
        yield plain


def _only_file(archive: zipfile.ZipFile) -> str:
    # macOS adds a hidden file for each one that it packs.
    names = [name for name in archive.namelist() if not name.endswith("/") and PurePosixPath(name).name[:1] != "."]
    if len(names) != 1:
        raise DataError(f"it holds {len(names)} files, not one. Unpack it, and give the path of the table.")
    return names[0]


def _read_parquet(path: Path) -> pd.DataFrame:
    parquet = import_extra("pyarrow.parquet", "parquet")
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    # Categories that are numbers come back as plain numbers.
    described = (parquet.read_schema(path).pandas_metadata or {}).get("columns", []) if path.is_file() else []
    declared = {column["name"] for column in described if column["pandas_type"] == "categorical"}
    codes = [name for name, column in frame.items() if name in declared or _is_text_of_digits(column)]
    return frame.astype(dict.fromkeys(codes, "category")).set_axis(range(1, len(frame) + 1))


def _is_text_of_digits(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) == "string" and bool(column.dropna().str.isdecimal().all())


def _read_arff(path: Path, encoding: str) -> pd.DataFrame:
    from scipy.io import arff

    with path.open(encoding=encoding) as file:
        try:
            rows, header = arff.loadarff(file)
        except (arff.ArffError, NotImplementedError, StopIteration, IndexError, csv.Error, ValueError) as error:
            raise DataError(
                f"it cannot be read as ARFF ({str(error) or 'it has no @data line'}). Rows must be dense and "
                "complete, and attributes numeric, dates, or nominal in ASCII. Save any other file as CSV."
            ) from error
    frame = pd.DataFrame(rows, range(1, len(rows) + 1))
    for name, kind in zip(header.names(), header.types(), strict=True):
        if kind == "nominal":
            frame[name] = frame[name].astype("category").cat.rename_categories(bytes.decode)
    return frame


def _read_csv(path: Path, label: str, as_written: Collection[str], encoding: str, **options: Any) -> pd.DataFrame:
    rows_above = 0
    names = options.pop("names", None)
    if names is None:
        with path.open(encoding=encoding, newline="") as file:
            # Not `skiprows`, which overlooks some quotes, and so takes a line break in a cell for a new row.
            options["header"], options["sep"], names = _find_header(file, label)
        rows_above = options["header"] + 1
    with warnings.catch_warnings():
        # pandas only warns when it drops the cells beyond the header's last column.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        frame = pd.read_csv(
            path,
            encoding=encoding,
            names=range(len(names)),
            dtype={place: str for place, name in enumerate(names) if column_key(name) in as_written},
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            **options,
        )
    return frame.set_axis(names, axis=1).set_axis(range(rows_above + 1, rows_above + 1 + len(frame)))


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
