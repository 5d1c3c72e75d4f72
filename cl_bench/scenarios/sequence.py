"""A built scenario: its tasks' data, and the facts that a learner may know in advance."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_bench.objectives import Classification, Objective
from cl_bench.options import Setting
from cl_bench.scenarios.augmentation import crop_and_flip
from cl_bench.scenarios.samples import Samples


@dataclass(frozen=True)
class Spec:
    """The shape of the problem, without any of its data."""

    setting: Setting
    input_shape: tuple[int, ...]
    task_outputs: tuple[tuple[int, ...], ...]
    n_outputs: int
    n_groups: int
    device: torch.device
    boundaries: bool = True
    own_groups: bool = False
    group_names: tuple[str, ...] = ()
    augmented: bool = False
    normalize: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    batch_size: int = 128
    pixels: bool = False
    """Whether the inputs are bytes, which reach the model divided by 255."""
    pixel_ranges: dict[str, tuple[float, float]] | None = None
    """The data set's, by which new images are scaled as its own were."""
    n_classes: int | None = None
    objective: Objective = field(default_factory=Classification)

    @property
    def n_tasks(self) -> int:
        return len(self.task_outputs)

    @cached_property
    def task_mask(self) -> Tensor:
        """(tasks, outputs): which outputs each task uses."""
        mask = torch.zeros(self.n_tasks, self.n_outputs, dtype=torch.bool, device=self.device)
        for task, outputs in enumerate(self.task_outputs):
            mask[task, list(outputs)] = True
        return mask

    @cached_property
    def seen_mask(self) -> Tensor:
        """(tasks, outputs): which outputs are in use once each task has begun."""
        return self.task_mask.cumsum(0) > 0 if self.boundaries else torch.ones_like(self.task_mask)

    def plain(self) -> dict[str, Any]:
        """The fields that a checkpoint keeps: those that are plain values."""
        names = [one.name for one in fields(self) if one.name not in ("device", "objective")]
        return {name: getattr(self, name) for name in names}

    def augment(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        return crop_and_flip(x, rng) if self.augmented else x


@dataclass(frozen=True)
class TaskSequence:
    """`test` holds the validation rows when the scenario has a validation share."""

    spec: Spec
    train: list[Samples]
    test: list[Samples]
    task_names: list[str]
    task_classes: list[list[int | str]]
    encoding: dict[str, Any] | None
    """How a table's columns became inputs."""
    evaluated_on: str
    classes: list[int | str]
    """The data's own labels."""
    positive_class: int | str | None
    """The label that output 1 stands for, where there are two outputs and one class is the positive one."""
    validation: list[Samples] | None = None
    """The rows that `train.validation` holds out of `train`, for callbacks."""
