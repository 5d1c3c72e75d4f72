"""Tasks that the data set already has."""

from typing import Any

import numpy as np

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import Setting
from cl_bench.scenarios.base import MAX_TASKS, Scenario, Slice


class Given(Scenario):
    """One task per value of the data's own task column, in sorted order.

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
        self.classes = [np.unique(dataset.train.y[dataset.train.task == task]) for task in range(len(dataset.tasks))]
        everywhere = np.concatenate(self.classes)
        self.new_classes = len(np.unique(everywhere)) == len(everywhere)
        if setting is None:
            grows = not np.isin(everywhere, self.classes[0]).all()
            self.setting = "task" if dataset.gives_task_identity else "class" if grows else "domain"

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        parts = []
        for task, name in enumerate(dataset.tasks or []):
            train, test = np.flatnonzero(dataset.train.task == task), np.flatnonzero(dataset.test.task == task)
            parts.append(Slice(str(name), np.union1d(self.classes[task], dataset.test.y[test]).tolist(), train, test))
        return parts

    def number_outputs(self, parts: list[Slice], n_classes: int) -> np.ndarray:
        if self.new_classes:
            return super().number_outputs(parts, n_classes)
        return np.tile(np.arange(n_classes), (len(parts), 1))
