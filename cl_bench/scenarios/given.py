"""Tasks that the data set already has."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import Setting
from cl_bench.scenarios.base import MAX_TASKS, Scenario, Slice

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH_OF = {name: number for number, month in enumerate(_MONTHS) for name in (month, month[:3], month[:4])}


def chronological(names: Sequence[int | str]) -> list[int]:
    """The order of the names by year and by month, if each has one, and then by their words and numbers.

    >>> chronological(["week 10", "week 9"]), chronological(["Apr 2024", "Feb 2024", "May 2023"])
    ([1, 0], [2, 1, 0])
    """
    if all(re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", str(name)) for name in names):
        return sorted(range(len(names)), key=lambda index: float(names[index]))
    words = [re.findall(r"\d+|[^\W\d_]+", str(name).casefold()) for name in names]
    years = [[int(word) for word in parts if re.fullmatch(r"(19|20)\d\d", word)] for parts in words]
    months = [[_MONTH_OF[word] for word in parts if word in _MONTH_OF] for parts in words]
    rest = [[(int(word), "") if word.isdecimal() else (math.inf, word) for word in parts] for parts in words]
    keys: list[Any] = [*(column for column in (years, months) if all(column)), rest]
    return sorted(range(len(names)), key=lambda index: [column[index] for column in keys])


class Given(Scenario):
    """One task per value of the data's own task column, in `chronological` order.

    A class keeps its meaning wherever it recurs. The default setting is `task` if the data gives the task's
    identity, else `class` if later tasks bring new classes, else `domain`.
    """

    name = "given"

    def __init__(self, dataset: Dataset, setting: Setting | None = None, **common: Any) -> None:
        super().__init__(dataset, setting, **common)
        if dataset.tasks is None:
            raise ConfigError(
                f"{dataset.name} does not say which task each sample is in. "
                "Give it a task array, dataset.task or dataset.windows."
            )
        if len(dataset.tasks) > MAX_TASKS:
            raise ConfigError(f"{dataset.name} has {len(dataset.tasks)} tasks; the limit is {MAX_TASKS}.")
        self.order = chronological(dataset.tasks)
        self.classes = [np.unique(dataset.train.y[dataset.train.task == task]) for task in self.order]
        everywhere = np.concatenate(self.classes)
        self.new_classes = len(np.unique(everywhere)) == len(everywhere)
        if setting is None:
            grows = not np.isin(everywhere, self.classes[0]).all()
            self.setting = "task" if dataset.gives_task_identity else "class" if grows else "domain"

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        parts = []
        for task, classes in zip(self.order, self.classes, strict=True):
            train, test = np.flatnonzero(dataset.train.task == task), np.flatnonzero(dataset.test.task == task)
            parts.append(
                Slice(str((dataset.tasks or [])[task]), np.union1d(classes, dataset.test.y[test]).tolist(), train, test)
            )
        return parts

    def number_outputs(self, parts: list[Slice], n_classes: int) -> np.ndarray:
        if self.new_classes:
            return super().number_outputs(parts, n_classes)
        return np.tile(np.arange(n_classes), (len(parts), 1))
