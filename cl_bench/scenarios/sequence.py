"""A built scenario: its tasks' data, and the facts that a learner may know in advance."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cl_bench.data.pixels import InputKind, input_kind
from cl_bench.errors import ConfigError
from cl_bench.objectives import Classification, Objective
from cl_bench.options import Setting
from cl_bench.scenarios.samples import Samples
from cl_bench.transforms.geometry import crop_and_flip
from cl_bench.transforms.pipeline import Pipeline


@dataclass(frozen=True)
class Spec:
    """The shape of the problem, without any of its data."""

    setting: Setting
    input_shape: tuple[int, ...]
    """Of a raw row, as batches and memories hold it."""
    task_outputs: tuple[tuple[int, ...], ...]
    """For each task, the numbers of the outputs that it uses."""
    n_outputs: int
    n_groups: int
    device: torch.device
    boundaries: bool = True
    """Whether the learner may know where a task ends."""
    own_groups: bool = False
    """Whether the data has groups. If not, they are the classes, or the tasks."""
    group_names: tuple[str, ...] = ()
    augmented: bool = False
    """Whether `augment` may give other inputs each time."""
    normalize: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    batch_size: int = 128
    """`train.batch_size`."""
    pixels: bool = False
    """Whether raw rows are bytes, which reach the model divided by 255."""
    pixel_ranges: dict[str, tuple[float, float]] | None = None
    """The data set's, by which new images are scaled as its own were."""
    n_classes: int | None = None
    objective: Objective = field(default_factory=Classification)
    declared_kind: InputKind | None = None
    pipeline: Pipeline | None = None
    """The scenario's transforms. A checkpoint's plain values are taken in their place."""

    def __post_init__(self) -> None:
        if isinstance(self.pipeline, dict):
            object.__setattr__(self, "pipeline", Pipeline.from_plain(self.pipeline))

    @property
    def input_kind(self) -> InputKind:
        return input_kind(self.declared_kind, self.pixels, self.pixel_ranges)

    @property
    def model_input_shape(self) -> tuple[int, ...]:
        """Of a row that `augment` or `prepare` gives."""
        return self.input_shape if self.pipeline is None else self.pipeline.model_shape

    @property
    def whole_pictures(self) -> bool:
        return self.pipeline is not None and self.pipeline.whole_pictures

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
        values = {name: getattr(self, name) for name in names}
        return values | {"pipeline": self.pipeline and self.pipeline.plain()}

    def augment(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """Raw rows to training inputs. Each call draws another view."""
        if self.pipeline is not None:
            return self.pipeline.for_training(x, rng)
        return crop_and_flip(x, rng) if self.augmented else x

    def evaluation_inputs(self, x: Tensor) -> Tensor:
        """Raw rows, in bytes or in floats, through the evaluation transform."""
        return x if self.pipeline is None else self.pipeline.for_evaluation(x)

    def prepare(self, x: Tensor) -> Tensor:
        """Raw rows to evaluation inputs. What `augment` or this has given is returned as it is."""
        return self.evaluation_inputs(x) if self.pipeline is not None and self.pipeline.is_raw(x) else x

    def with_eval_transform(self, given: Any) -> Self:
        """A stored run's spec, with the evaluation transform that its checkpoint could not hold."""
        if given is None:
            return self
        if self.pipeline is None:
            raise ConfigError("This run had no scenario.eval_transform. Leave eval_transform out.")
        return replace(self, pipeline=self.pipeline.with_evaluation(given))


@dataclass(frozen=True)
class TaskSequence:
    """The tasks' data. `test` holds the validation rows when the scenario has a validation share."""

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
