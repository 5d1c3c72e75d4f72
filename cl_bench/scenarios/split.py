"""Each task brings classes that no other task has."""

from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveInt

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import Setting, checked
from cl_bench.scenarios.base import MAX_TASKS, Scenario, Slice


class ClassSplit(Scenario):
    """Split the classes into tasks (Zenke, Poole and Ganguli 2017).

    `tasks` is a number of tasks or a list of class counts. Where a number does not divide the classes
    evenly, the first tasks get one more. `class_order` lists the data set's own class values.

    >>> from cl_bench.data import mnist_5k
    >>> ClassSplit(mnist_5k(), tasks=[4, 3, 3]).build().task_classes
    [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    """

    name = "split"
    settings: ClassVar[tuple[Setting, ...]] = ("task", "domain", "class")
    new_classes = True

    @checked
    def __init__(
        self,
        dataset: Dataset,
        tasks: PositiveInt | list[PositiveInt] = 5,
        shuffle_classes: bool = False,
        class_order: list[int | str] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(dataset, **common)
        if dataset.tasks is not None:
            raise ConfigError(f"{dataset.name} says which task each sample is in, which only scenario=given heeds.")
        classes = self.dataset.classes
        self.shuffle_classes = shuffle_classes
        self.order = list(range(len(classes)))
        if class_order is not None:
            if shuffle_classes:
                raise ConfigError("Give scenario.class_order or scenario.shuffle_classes, not both.")
            index_of = {str(value): index for index, value in enumerate(classes)}
            if sorted(map(str, class_order)) != sorted(index_of):
                raise ConfigError(f"scenario.class_order must list each class once: {classes}.")
            self.order = [index_of[str(value)] for value in class_order]
        if isinstance(tasks, int):
            if tasks > len(classes):
                raise ConfigError(f"scenario.tasks={tasks}, but {self.dataset.name} has only {len(classes)} classes.")
            tasks = [len(share) for share in np.array_split(self.order, tasks)]
        if not 0 < sum(tasks) <= len(classes):
            raise ConfigError(
                f"scenario.tasks={tasks} asks for {sum(tasks)} classes, but {self.dataset.name} has {len(classes)}."
            )
        if len(tasks) > MAX_TASKS:
            raise ConfigError(f"scenario.tasks makes {len(tasks)} tasks; the limit is {MAX_TASKS}.")
        self.class_counts = tasks

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        order = rng.permutation(self.order) if self.shuffle_classes else np.array(self.order)
        return [
            Slice(
                name=", ".join(str(dataset.classes[index]) for index in classes),
                classes=classes.tolist(),
                train=np.flatnonzero(np.isin(dataset.train.y, classes)),
                test=np.flatnonzero(np.isin(dataset.test.y, classes)),
            )
            for classes in np.split(order, np.cumsum(self.class_counts))[:-1]
        ]
