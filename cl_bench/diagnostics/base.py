"""What the diagnostics share."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from cl_bench.metrics import History, Metric, Stage
from cl_bench.scenarios import Samples

MOST_PANELS = 10


class Diagnostic(Metric):
    """Its measurements go into the record under its name, and `plot` gets them by stage number."""

    def describe(self, history: History, measurements: list[Any]) -> dict[str, Any]:
        return {self.name: measurements}

    def draw(self, figure: Figure, record: dict[str, Any]) -> None:
        stages = {number: measured for number, measured in enumerate(record[self.name], 1) if measured is not None}
        if stages:
            self.plot(figure, stages)

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        raise NotImplementedError


def fixed_sample(data: Samples, count: int) -> Samples:
    """The same rows at every stage."""
    return data.sample(count, np.random.default_rng(0))


def evenly(stages: dict[int, Any], most: int = MOST_PANELS) -> dict[int, Any]:
    numbers = list(stages)
    return {numbers[i]: stages[numbers[i]] for i in np.linspace(0, len(numbers) - 1, most).round().astype(int)}


def panels(figure: Figure, stages: dict[int, Any]) -> Iterator[tuple[Axes, Any]]:
    """One small titled axes per stage."""
    shown = evenly(stages)
    columns = min(len(shown), 5)
    rows = math.ceil(len(shown) / columns)
    figure.set_size_inches(max(6.4, 2.6 * columns + 1), 2.6 * rows + 0.7)
    for position, (number, measured) in enumerate(shown.items(), 1):
        yield figure.add_subplot(rows, columns, position, title=f"after task {number}"), measured


@contextmanager
def weights_between(stage: Stage, share: float) -> Iterator[None]:
    """The model at that share of the way from its weights before the task to those after it."""
    after: dict[str, Tensor] = copy.deepcopy(stage.model.state_dict())
    moved = {
        name: stage.weights_before[name].lerp(value, share)
        for name, value in after.items()
        if value.is_floating_point()
    }
    stage.model.load_state_dict(after | moved)
    try:
        yield
    finally:
        stage.model.load_state_dict(after)
