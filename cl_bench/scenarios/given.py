"""Tasks that the data set already has."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import numpy as np

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import Name, Setting, checked, position_of
from cl_bench.scenarios.base import MAX_TASKS, Scenario, Slice
from cl_bench.scenarios.task_order import natural_order


class Given(Scenario):
    """One task per value of the data's own task column.

    `task_order` lists the tasks' names, or is `file` for the order in which the data first has them. By
    default it is the order that the names state, and for names that state none, that of the file.

    A class keeps its meaning wherever it recurs. The default setting is `task` if the data gives the task's
    identity, else `class` if later tasks bring new classes, else `domain`.
    """

    name = "given"

    @checked
    def __init__(
        self,
        dataset: Dataset,
        setting: Setting | None = None,
        task_order: list[Name] | Literal["file"] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(dataset, setting, **common)
        if dataset.tasks is None:
            raise ConfigError(
                f"{dataset.name} does not say which task each sample is in. "
                "Give it a task array, dataset.task or dataset.windows."
            )
        if len(dataset.tasks) > MAX_TASKS:
            raise ConfigError(f"{dataset.name} has {len(dataset.tasks)} tasks; the limit is {MAX_TASKS}.")
        self.task_order = task_order
        trained = classes_trained(dataset)
        self.new_classes = bool(trained.sum(0).max() == 1)
        if setting is None:
            first = 0
            # An order that is not plain is refused by `build`, as a resumed run brings its own.
            with suppress(ConfigError):
                first = self.order[0]
            grows = (trained.any(0) != trained[first]).any()
            self.setting = "task" if dataset.gives_task_identity else "class" if grows else "domain"

    @cached_property
    def order(self) -> list[int]:
        """The data set's task indices, in training order."""
        names = [str(name) for name in self.dataset.tasks or []]
        listed = self.dataset.task_order if self.task_order is None else self.task_order
        if isinstance(listed, list):
            return _listed_order(listed, names)
        in_file = _file_order(self.dataset)
        if listed == "file":
            return in_file
        return [in_file[place] for place in natural_order([names[task] for task in in_file])]

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        parts = []
        for task in self.order:
            train = np.flatnonzero(dataset.train.task == task)
            test = np.flatnonzero(dataset.test.task == task)
            classes = np.union1d(dataset.train.y[train], dataset.test.y[test]).tolist()
            parts.append(Slice(str((dataset.tasks or [])[task]), classes, train, test))
        return parts

    def number_outputs(self, parts: list[Slice], n_classes: int) -> np.ndarray:
        if self.new_classes:
            return super().number_outputs(parts, n_classes)
        return np.tile(np.arange(n_classes), (len(parts), 1))


def classes_trained(dataset: Dataset) -> np.ndarray:
    """(tasks, classes): whether the task has training rows of the class."""
    trained = np.zeros((len(dataset.tasks or []), len(dataset.classes)), dtype=bool)
    trained[dataset.train.task, dataset.train.y] = True
    return trained


def _listed_order(listed: Sequence[int | str], names: list[str]) -> list[int]:
    order = []
    for name in map(str, listed):
        task = names.index(name) if name in names else position_of(name, names)
        if task is None:
            raise ConfigError(
                f"scenario.task_order has '{name}', which is not one of {names}. Quote a name such as \"1.10\"."
            )
        order.append(task)
    if sorted(order) != list(range(len(names))):
        raise ConfigError(f"scenario.task_order must list each task once: {names}.")
    return order


def _file_order(dataset: Dataset) -> list[int]:
    train, test = np.asarray(dataset.train.task), np.asarray(dataset.test.task)
    column = np.concatenate([train, test]) if dataset.unsplit is None else dataset.unsplit.joined(train, test)
    first_rows = np.full(len(dataset.tasks or []), len(column))
    np.minimum.at(first_rows, column, np.arange(len(column)))
    return first_rows.argsort(kind="stable").tolist()
