"""One plugin of each kind. Each has its YAML under conf/."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cl_bench import Metric, Strategy
from cl_bench.data import Dataset
from cl_bench.metrics import History, Quantity
from cl_bench.models import Classifier
from cl_bench.scenarios import Samples, Scenario, Slice
from cl_bench.strategies import Task


class Shrink(Strategy):
    """Scales the backbone's weights down at each boundary."""

    needs = frozenset({"boundaries"})

    def __init__(self, factor: float = 0.9) -> None:
        self.factor = factor

    @torch.no_grad()
    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        if task.index > 0:
            for weight in model.backbone.parameters():
                weight *= self.factor
        return data


class Sliding(Scenario):
    """All the images, moved further to the right in each task."""

    def __init__(self, dataset: Dataset, pixels: list[int], **common: Any) -> None:
        super().__init__(dataset, **common)
        self.pixels = pixels

    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        everything = list(range(len(dataset.classes))), np.arange(len(dataset.train)), np.arange(len(dataset.test))
        return [Slice(f"{n} px", *everything, partial(torch.roll, shifts=n, dims=-1)) for n in self.pixels]


class Gated(nn.Module):
    """One gated dense layer. The run adds the head."""

    def __init__(self, width: int = 100) -> None:
        super().__init__()
        self.layer = nn.LazyLinear(2 * width)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.glu(self.layer(x.flatten(1)))


class WorstTask(Metric):
    """The lowest accuracy on any task seen so far."""

    quantities: Mapping[str, Quantity] = {"worst_task_accuracy": Quantity("higher", "rate")}

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        return {"worst_task_accuracy": history.matrix[: len(measurements), -1].min()}
