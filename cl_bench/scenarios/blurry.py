"""A class split whose tasks fade into each other."""

from dataclasses import replace
from typing import Any

import numpy as np

from cl_bench.data import Dataset
from cl_bench.options import Fraction, checked
from cl_bench.scenarios.base import Slice
from cl_bench.scenarios.split import ClassSplit


class Blurry(ClassSplit):
    """One stream in which each task's classes fade in and out, so that there are no boundaries.

    A sample of task t arrives at time `t + U(0, 1) + blur * U(-1, 1)`. Stages are only points at which
    the run is evaluated: stage t ends after as many samples as the first t tasks have.
    """

    name = "blurry"
    settings = ("class", "domain")
    boundaries = False

    @checked
    def __init__(self, dataset: Dataset, blur: Fraction = 0.5, **split: Any) -> None:
        super().__init__(dataset, **split)
        self.blur = blur

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        parts = super().divide(dataset, rng)
        sizes = [len(part.train) for part in parts]
        rows = np.concatenate([part.train for part in parts])
        arrival = (
            np.repeat(range(len(parts)), sizes) + rng.random(len(rows)) + self.blur * rng.uniform(-1, 1, len(rows))
        )
        stages = np.split(rows[arrival.argsort()], np.cumsum(sizes)[:-1])
        return [replace(part, train=stage) for part, stage in zip(parts, stages, strict=True)]

    def validation_rows(self, dataset: Dataset, parts: list[Slice], held_out: np.ndarray) -> list[np.ndarray]:
        """As a task's test rows do, they have its own classes, at whatever stage they would have come."""
        return [np.flatnonzero(held_out & np.isin(dataset.train.y, part.classes)) for part in parts]
