"""Shifts that fall on one group, or that tie the label to something irrelevant."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from cl_bench.data import Dataset, Split
from cl_bench.errors import ConfigError
from cl_bench.options import Fraction, Name, checked, position_of
from cl_bench.scenarios.base import MAX_TASKS, Scenario, Slice


class GroupShift(Scenario):
    """A representative half of the data, then the other half without most of one group's positive examples.

    The population does not change, only the record of it: both tasks are tested on representative halves
    of the test set. `rare_group` defaults to the second largest group.
    """

    name = "group_shift"
    settings = ("domain",)

    @checked
    def __init__(
        self, dataset: Dataset, rare_group: Name | None = None, removed: Fraction = 0.75, **common: Any
    ) -> None:
        super().__init__(dataset, **common)
        groups, column = dataset.groups or [], dataset.train.group
        if column is None or len(groups) < 2 or len(dataset.classes) != 2:
            raise ConfigError(
                f"{self.name} needs two classes and at least two groups, which {dataset.name} does not have."
            )
        rare = np.bincount(column).argsort()[-2] if rare_group is None else position_of(rare_group, groups)
        if rare is None:
            raise ConfigError(f"scenario.rare_group={rare_group} is not one of {dataset.groups}.")
        self.rare = rare
        self.removed = removed

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        train, test = (np.array_split(rng.permutation(len(split)), 2) for split in (dataset.train, dataset.test))
        positive = dataset.require_positive(f"The rows that {self.name} removes depend")
        positives = np.flatnonzero(((dataset.train.group == self.rare) & (dataset.train.y == positive))[train[1]])
        shifted = np.delete(train[1], positives[: round(self.removed * len(positives))])
        rare = f"few {(dataset.groups or [])[self.rare]} positives"
        return [Slice("representative", [0, 1], train[0], test[0]), Slice(rare, [0, 1], shifted, test[1])]


class Coloured(Scenario):
    """Grey images of the low or the high classes, tinted red or green (after Arjovsky et al. 2019).

    In task t, the colour gives the label away in the share `ties[t]` of the samples, and misleads in the
    rest. Each task has its own part of the data, and the groups are the colours.
    """

    name = "coloured"
    settings = ("domain",)

    @checked
    def __init__(
        self,
        dataset: Dataset,
        ties: Annotated[Sequence[Fraction], Field(min_length=1, max_length=MAX_TASKS)] = (0.5, 0.95, 0.05),
        **common: Any,
    ) -> None:
        super().__init__(dataset, **common)
        self.require_images("Colouring")
        if dataset.input_shape[0] != 1:
            raise ConfigError(f"{self.name} needs grey images, and those of {dataset.name} have colour.")
        self.ties = np.array(ties)

    def prepare(self, dataset: Dataset, rng: np.random.Generator) -> Dataset:
        def tinted(split: Split) -> Split:
            task, y = rng.permutation(len(split)) % len(self.ties), (2 * split.y >= len(dataset.classes)).astype(int)
            colour = np.where(rng.random(len(split)) < self.ties[task], y, 1 - y)
            tints = torch.eye(3, dtype=split.x.dtype)[colour]
            return Split(split.x[:] * tints[:, :, None, None], y, colour, task)

        train, test = tinted(dataset.train), tinted(dataset.test)
        return replace(
            dataset, train=train, test=test, classes=["low", "high"], groups=["red", "green"], positive="high"
        )

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        train, test = dataset.train.task, dataset.test.task
        return [
            Slice(f"{tie:.0%} tied", [0, 1], np.flatnonzero(train == task), np.flatnonzero(test == task))
            for task, tie in enumerate(self.ties)
        ]
