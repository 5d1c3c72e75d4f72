"""The tasks of a run whose record has no `classes`, so that it resumes as it began.

Such a run drew its test and validation rows from all tasks at once, fitted a table's encoding to the first task,
read names that look like numbers as numbers, and took whichever class had the second output for the positive one.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from cl_bench.data.dataset import Dataset, Split, Unsplit
from cl_bench.data.stratify import stratified_mask
from cl_bench.errors import DataError
from cl_bench.scenarios.base import Scenario
from cl_bench.scenarios.given import Given, classes_trained

_Rename = Callable[[list[Any]], list[int | str]]


@dataclass(frozen=True)
class _Stored(Dataset):
    """A data set with the fingerprint, the validation rows and the encoding that the run had."""

    encoding: dict[str, Any] | None = None

    @property
    def fingerprint(self) -> str:
        return self.digest()

    def validation_mask(self, share: float, rng: np.random.Generator) -> np.ndarray:
        return stratified_mask(self.train.y, round(share * len(self.train)), rng)

    def fit_encoding(self, frame: Any, rows_by_task: Sequence[np.ndarray]) -> dict[str, Any]:
        return self.encoding or {}


def as_stored(scenario: Scenario, record: Mapping[str, Any]) -> Scenario:
    """A copy of the scenario, with the split, the order and the inputs of the run that has this record."""
    given = {field.name: getattr(scenario.dataset, field.name) for field in fields(Dataset)}
    given["positive"] = None
    dataset = _Stored(**given, encoding=record.get("encoding"))
    fingerprint = record["environment"]["data_fingerprint"]
    candidates = (split for reading in _readings(dataset) for split in _splits(reading))
    found = next((split for split in candidates if split.fingerprint == fingerprint), None)
    if found is None:
        raise DataError(
            "the data set has changed since that run began, or the version of cl_bench that began it misread the "
            "file. Restore the data, or start afresh without resume. Deep or dim pixels are read as they were with "
            "dataset.pixel_range=[0,1] for arrays, and [0,65535] for a folder."
        )
    stored = copy.copy(scenario)
    stored.setting = record["setting"]
    if isinstance(stored, Given):
        names = [str(name) for name in found.tasks or []]
        stored.order = [names.index(task["name"]) for task in record["tasks"]]
        stored.new_classes = bool(classes_trained(found).sum(0).max() == 1)
    if len(found.classes) == 2:
        by_place = stored.new_classes and stored.setting == "domain" and len(record["tasks"]) == 1
        classes = record["tasks"][0]["classes"] if by_place else found.classes
        found = replace(found, positive=classes[1] if classes[1] in found.classes else None)
    stored.dataset = found
    return stored


def _splits(dataset: _Stored) -> Iterator[_Stored]:
    """Each way in which the data may have been split. The fingerprint tells which it was."""
    yield dataset
    if (unsplit := dataset.unsplit) is None:
        return
    labels = unsplit.joined(dataset.train.y, dataset.test.y)
    n_rows = len(labels)
    if dataset.train.task is not None and dataset.test.task is not None:
        labels = labels + n_rows * unsplit.joined(dataset.train.task, dataset.test.task)
    stratified = stratified_mask(labels, round(unsplit.test_share * n_rows), np.random.default_rng(0))
    yield _split_again(dataset, unsplit, stratified)
    if dataset.tasks is not None:
        place_in_window = np.arange(n_rows) * len(dataset.tasks) % n_rows
        yield _split_again(dataset, unsplit, place_in_window >= (1 - unsplit.test_share) * n_rows)


def _split_again(dataset: _Stored, unsplit: Unsplit, is_test: np.ndarray) -> _Stored:
    n_train = len(dataset.train)
    # Where each row of the file is now, among the training rows followed by the test rows.
    places = unsplit.joined(np.arange(n_train), np.arange(n_train, len(is_test)))
    chosen = (places[~is_test], places[is_test])
    x = torch.cat([dataset.train.x[:], dataset.test.x[:]])
    columns = {
        name: np.concatenate([getattr(dataset.train, name), getattr(dataset.test, name)])
        for name in ("y", "group", "task")
        if getattr(dataset.train, name) is not None
    }
    train, test = (Split(x[rows], **{name: column[rows] for name, column in columns.items()}) for rows in chosen)
    frames = None
    if dataset.frames is not None:
        import pandas as pd

        whole = pd.concat(dataset.frames)
        frames = (whole.iloc[chosen[0]], whole.iloc[chosen[1]])
    return replace(dataset, train=train, test=test, frames=frames, unsplit=replace(unsplit, is_test=is_test))


def _readings(dataset: _Stored) -> Iterator[_Stored]:
    """Each way in which a table's names may have been read: TRUE became True in a CSV file, but not in Parquet."""
    if dataset.frames is None:
        yield dataset
        return
    for booleans in (True, False):
        rename = partial(_old_names, decimal=dataset.notation.decimal, booleans=booleans)
        train, test = (_old_columns(frame, dataset.encoding or {}, rename) for frame in dataset.frames)
        yield replace(
            dataset,
            frames=(train, test),
            classes=rename(dataset.classes),
            groups=dataset.groups and _old_group_names(dataset.groups, rename),
            tasks=dataset.tasks and rename(dataset.tasks),
        )


def _old_columns(frame: Any, encoding: dict[str, Any], rename: _Rename) -> Any:
    """The columns with the types that the encoding gives them."""
    frame = frame.copy(deep=False)
    for name in encoding.keys() & set(frame):
        column = frame[name]
        if "categories" in encoding[name]:
            column = column.astype("category")
            frame[name] = column.cat.rename_categories(rename(column.cat.categories.tolist()))
        elif column.dtype == "category":
            numbers = _numbers(rename(column.cat.categories.tolist()), ".")
            frame[name] = np.append(numbers, np.nan)[column.cat.codes]
    return frame


def _old_names(names: list[Any], decimal: str, booleans: bool) -> list[int | str]:
    if booleans and {str(name).casefold() for name in names} <= {"false", "true"}:
        return [str(name).capitalize() for name in names]
    numbers = _numbers(names, decimal)
    if not np.isfinite(numbers).all() or len(set(numbers)) < len(names):
        return [str(name) for name in names]
    return [int(number) if number.is_integer() else str(number) for number in numbers.tolist()]


def _old_group_names(names: list[int | str], rename: _Rename) -> list[int | str]:
    parts = [str(name).split(" & ") for name in names]
    if len(parts[0]) == 1 or len({len(part) for part in parts}) > 1:
        return rename(names)
    columns = []
    for column in zip(*parts, strict=True):
        distinct = list(set(column))
        old = dict(zip(distinct, rename(distinct), strict=True))
        columns.append([str(old[name]) for name in column])
    return [" & ".join(row) for row in zip(*columns, strict=True)]


def _numbers(names: list[Any], decimal: str) -> np.ndarray:
    import pandas as pd

    return pd.to_numeric([str(name).replace(decimal, ".") for name in names], errors="coerce").astype(float)
