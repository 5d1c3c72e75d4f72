"""What a column's cells stand for: numbers, categories or names. Text is looked at once per distinct value."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cl_bench.errors import DataError

NA_MARKS = {"na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
"""Those marks of a missing value that pandas knows too."""
_MISSING = {"", "?", "-", *NA_MARKS}
# Among texts, each of these may well be a category.
_MISSING_NUMBER = {"unknown", "missing", "not available", "n.a.", ".", "..", "--", "#div/0!", "#value!"}
_NUMBER_LIKE = r"[-+−(]?[$€£]? ?[\d.,' \u00a0\u202f]*\d[\d.,' \u00a0\u202f]* ?[%$€£)]?"  # noqa: RUF001
_MOST_NUMBERED_CATEGORIES = 10
_ROWS_THAT_SHOW_A_TYPE = 30
_SHORT_WORDS = {"no", "ok", "up", "y", "n", "t", "f", "m"}


@dataclass(frozen=True)
class Notation:
    """How a file writes its values: its decimal mark, and its own marks for a missing value."""

    decimal: str = "."
    missing: Sequence[str] = ()


def column_key(name: object) -> str:
    """Columns and categories are the same whatever their letter case and the spaces around them."""
    return _neat(name).casefold()


def _neat(text: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(text)).split())


def _one_spelling_of_whole_numbers(texts: pd.Series) -> pd.Series:
    """1 for 1.0 where a column of whole numbers has both, as when pandas has saved a part of it as floats."""
    written = texts.astype(str)
    if not written.str.endswith(".0").any():
        return texts
    plain = written.str.removesuffix(".0")
    all_whole = (plain.str.fullmatch(r"-?\d+") | written.str.casefold().isin(_MISSING)).all()
    return plain.astype(object) if all_whole and plain.nunique() < written.nunique() else texts


class _Texts:
    """A column's distinct texts. `codes` gives each row's text, or -1 for an empty cell."""

    def __init__(self, column: pd.Series, notation: Notation) -> None:
        if pd.api.types.is_datetime64_any_dtype(column):
            column = column.astype(str).where(column.notna())
        self.column = column
        try:
            self.codes, distinct = pd.factorize(column)
        except TypeError:
            raise DataError(
                f"the column '{column.name}' holds lists or records. List it in dataset.ignore (online: stream.ignore)."
            ) from None
        self.texts = _one_spelling_of_whole_numbers(pd.Series(distinct.astype(object), dtype=object).map(_neat))
        self.keys = self.texts.astype(str).str.casefold()
        self.absent = self.keys.isin(_MISSING | set(map(column_key, notation.missing)))
        points = self.keys
        if notation.decimal != ".":
            points = points.str.replace(".", "x").str.replace(notation.decimal, ".")
        self.numbers = pd.to_numeric(points.where(~self.absent), errors="coerce").astype(float)
        self.stray = self.numbers.isna() & ~self.absent & ~self.keys.isin(_MISSING_NUMBER)

    def number_like(self) -> pd.Series:
        return self.numbers.notna() | (self.stray & self.keys.str.fullmatch(_NUMBER_LIKE))

    def hold_quantities(self) -> bool:
        """Whether it would be a misreading to take them for categories, as it is not for 0, 1, 2 and 3+."""
        if not self.stray.any():
            return bool(self.numbers.notna().any() or self.absent.all())
        number_like = self.number_like()
        rows = np.bincount(self.codes[self.codes >= 0], minlength=len(self.texts))
        mostly = rows[number_like].sum() > 0.8 * rows[~self.absent].sum()
        return bool(mostly or number_like.sum() > _MOST_NUMBERED_CATEGORIES)

    def to_numbers(self) -> pd.Series:
        if self.stray.any():
            first = int(self.stray.to_numpy().argmax())
            advice = "Mend the cell, or list the text in dataset.missing."
            if self.number_like().iloc[first]:
                advice = (
                    "Save plain numbers, without units or thousands separators; "
                    "for decimal commas, set dataset.decimal=comma."
                )
            raise DataError(
                f"row {self.column.index[(self.codes == first).argmax()]} has '{self.texts.iloc[first]}' in the column "
                f"'{self.column.name}', which otherwise looks numeric. {advice} If the column holds codes, list it "
                "in dataset.categorical, or else in dataset.ignore (online: the same keys of stream)."
            )
        return self._like_column(np.append(self.numbers.to_numpy(), np.nan)[self.codes])

    def to_categories(self, absent: pd.Series, keep_case: bool = False) -> pd.Series:
        """In sorted order, unless the file gives one."""
        keys = self.texts if keep_case else self.keys
        merged, _ = pd.factorize(keys.where(~absent), sort=True)
        names = self.texts.groupby(merged).min().drop(-1, errors="ignore")
        values = pd.Categorical.from_codes(np.append(merged, -1)[self.codes], names.to_numpy())
        if isinstance(self.column.dtype, pd.CategoricalDtype) and self.column.cat.ordered:
            rank = {column_key(name): place for place, name in enumerate(self.column.cat.categories)}
            values = values.reorder_categories(sorted(names, key=lambda name: rank[column_key(name)]), ordered=True)
        return self._like_column(values)

    def refuse_case_twins(self) -> None:
        """Yes and yes are one word, but a and A, or Aa and AA, may be two symbols."""
        symbols = (self.keys.str.len() <= 2) & ~self.keys.isin(_SHORT_WORDS)
        short = self.texts[symbols].drop_duplicates()
        for _, twins in short.groupby(self.keys):
            if len(twins) > 1:
                raise DataError(
                    f"the column '{self.column.name}' has both '{twins.iloc[0]}' and '{twins.iloc[1]}'. Write them "
                    "alike, or if they are two names, list the column in dataset.categorical (or stream.categorical)."
                )

    def _like_column(self, values: np.ndarray | pd.Categorical) -> pd.Series:
        return pd.Series(values, self.column.index, name=self.column.name)


def as_found(column: pd.Series, notation: Notation) -> pd.Series:
    """Floats or categories: by the column's type, or for text, by what it holds."""
    if _is_numeric(column):
        return as_numbers(column, notation)
    texts = _Texts(column, notation)
    if column.dtype != "category" and texts.hold_quantities():
        return as_numbers(texts.to_numbers(), notation)
    return texts.to_categories(texts.absent)


def as_numbers(column: pd.Series, notation: Notation) -> pd.Series:
    """Floats, with NaN where a value is missing."""
    if pd.api.types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    column = column.astype(float) if _is_numeric(column) else _Texts(column, notation).to_numbers()
    if notation.missing:
        marks = _Texts(pd.Series(notation.missing), Notation(notation.decimal)).numbers
        column = column.mask(column.isin(marks))
    if (infinite := np.isinf(column)).any():
        raise DataError(f"row {infinite.idxmax()} has an infinity in the column '{column.name}'.")
    return column


def as_names(column: pd.Series, notation: Notation, keep_case: bool) -> pd.Series:
    """Labels, groups or tasks, as they are written. Whole numbers, and True and False, become Python's."""
    texts = _Texts(column, notation)
    if not keep_case:
        texts.refuse_case_twins()
    # Among words, "NA" or "None" may well be the name of a class or of a group.
    among_numbers = texts.numbers.notna().any() and not texts.stray.any()
    names = texts.to_categories(texts.absent if among_numbers else texts.keys == "", keep_case)
    written = list(names.cat.categories)
    if set(written) == {"False", "True"}:
        return names.cat.rename_categories([name == "True" for name in written])
    if all(re.fullmatch(r"(0|-?[1-9][0-9]{0,17})(\.0)?", name) for name in written):
        whole = [int(name.removesuffix(".0")) for name in written]
        if len(set(whole)) == len(whole):
            return names.cat.rename_categories(whole)
    return names


def refuse_text_in_some_tasks(frame: pd.DataFrame, task_of_row: np.ndarray) -> None:
    """A column that a whole task has as numbers must not turn into categories because of another task's text."""
    for name, column in frame.select_dtypes("category").items():
        is_text = pd.to_numeric(column.cat.categories.astype(str), errors="coerce").isna()
        if is_text.all() or not is_text.any():
            continue
        present = column.notna().to_numpy()
        by_task = pd.Series(is_text[column.cat.codes[present]]).groupby(task_of_row[present])
        if ((by_task.sum() == 0) & (by_task.size() >= _ROWS_THAT_SHOW_A_TYPE)).any():
            raise DataError(
                f"the column '{name}' holds only numbers in one task, and '{column.cat.categories[is_text][0]}' in "
                "another. List that text in dataset.missing, or the column in dataset.categorical."
            )


def _is_numeric(column: pd.Series) -> bool:
    if pd.api.types.is_timedelta64_dtype(column):
        return True
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
