"""What all scenarios share: settings, validation, sample caps, and the numbering of outputs and groups."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from cl_bench.data import Dataset, Split
from cl_bench.data.stratify import stratified_mask
from cl_bench.errors import ConfigError
from cl_bench.options import Configurable, Setting, Share, checked
from cl_bench.scenarios.samples import Samples, Transform
from cl_bench.scenarios.sequence import Spec, TaskSequence
from cl_bench.seeding import generator

MAX_TASKS = 1000


@dataclass(frozen=True)
class Slice:
    """One task, as row numbers into the data set's splits.

    `classes` are class indices. `transform` maps a batch of raw inputs to one of the same shape and type;
    it must be deterministic, as training and test data both go through it.
    """

    name: str
    classes: list[int]
    train: np.ndarray
    test: np.ndarray
    transform: Transform | None = None


class Scenario(Configurable, ABC):
    """A way to cut a data set into tasks. A subclass implements `divide`."""

    name: str = ""
    settings: ClassVar[tuple[Setting, ...]] = ("domain", "task", "class")
    """The settings that make sense; the first is the default."""
    new_classes: bool = False
    """Whether tasks bring new classes, as opposed to new inputs for the same classes."""
    boundaries: ClassVar[bool] = True
    """Without boundaries, the training rows are a stream that each epoch reads in order."""

    @checked
    def __init__(
        self,
        dataset: Dataset,
        setting: Setting | None = None,
        validation: Share = 0.0,
        samples_per_task: PositiveInt | None = None,
        augment: bool = False,
        normalize: tuple[float | list[float], PositiveFloat | list[PositiveFloat]] | None = None,
        name: str | None = None,
    ) -> None:
        self.dataset = dataset
        self.name = name or self.name or type(self).__name__.lower()
        self.setting = setting or self.settings[0]
        self.validation = validation
        self.samples_per_task = samples_per_task
        self.augment = augment
        self.normalize = normalize
        if self.setting not in self.settings:
            raise ConfigError(f"{self.name} has no {setting} setting. Choose {' or '.join(self.settings)}.")
        if augment:
            self.require_images("scenario.augment")

    @abstractmethod
    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        """The tasks, in training order. Draw anything random from `rng`."""

    def prepare(self, dataset: Dataset, rng: np.random.Generator) -> Dataset:
        """The data to divide. A scenario that changes inputs or labels sample by sample does so here."""
        return dataset

    def require_images(self, feature: str) -> None:
        if len(self.dataset.input_shape) != 3:
            raise ConfigError(f"{feature} needs images, but each input has shape {self.dataset.input_shape}.")

    def build(
        self, seed: int = 0, device: torch.device | str = "cpu", batch_size: int = 128, validation: float | None = None
    ) -> TaskSequence:
        """The tasks. `validation` is `train.validation`, the share of each that is held out for callbacks."""
        dataset, held_out = self.prepare(self.dataset, generator(seed, "data")), None
        if self.validation:
            # Held out once for all tasks: a digit validated in one rotation is trained on in none.
            held_out = dataset.validation_mask(self.validation, generator(seed, "validation"))
            dataset = replace(dataset, test=dataset.train, frames=dataset.frames and (dataset.frames[0],) * 2)
        parts = self.divide(dataset, generator(seed, "tasks"))
        parts = [self._narrow(part, dataset, held_out, generator(seed, "cap", task)) for task, part in enumerate(parts)]
        validation_rows = []
        if validation:
            chosen = dataset.validation_mask(validation, generator(seed, "train validation"))
            validation_rows = [part.train[chosen[part.train]] for part in parts]
            parts = [replace(part, train=part.train[~chosen[part.train]]) for part in parts]

        dataset, encoding = dataset.encoded([part.train for part in parts], [part.test for part in parts])
        outputs = self.number_outputs(parts, len(dataset.classes))
        positive = _positive_index(dataset, outputs)
        if positive is not None and not outputs[:, positive].any():
            outputs = 1 - outputs
        own_groups = dataset.groups is not None
        groups = dataset.groups or (dataset.classes if self.new_classes else [part.name for part in parts])
        spec = Spec(
            setting=self.setting,
            input_shape=dataset.input_shape,
            task_outputs=tuple(tuple(outputs[task, part.classes].tolist()) for task, part in enumerate(parts)),
            n_outputs=int(outputs.max()) + 1,
            n_groups=len(groups),
            device=torch.device(device),
            boundaries=self.boundaries,
            own_groups=own_groups,
            group_names=tuple(map(str, groups)),
            augmented=self.augment,
            normalize=self.normalize and _per_channel(*self.normalize, dataset.input_shape[0]),
            batch_size=batch_size,
            pixels=dataset.train.x.dtype == torch.uint8,
            pixel_ranges=dataset.pixel_ranges,
            n_classes=len(dataset.classes),
        )
        self._require_a_choice(spec, parts)
        transforms = tuple(part.transform for part in parts)

        # With validation, both splits are one tensor, which should reach the device once.
        resident = functools.cache(functools.partial(_resident, device=spec.device))

        def views(split: Split, rows_by_task: list[np.ndarray]) -> list[Samples]:
            source, tasks = resident(split.x), []
            for task, rows in enumerate(rows_by_task):
                label, task_column = split.y[rows], np.full(len(rows), task)
                default_group = label if self.new_classes else task_column
                group = default_group if split.group is None else split.group[rows]
                tags = torch.as_tensor(np.stack([outputs[task, label], label, task_column, group], 1), device=device)
                tasks.append(Samples(source, torch.as_tensor(rows, device=device), tags, transforms, task))
            return tasks

        return TaskSequence(
            spec,
            views(dataset.train, [part.train for part in parts]),
            views(dataset.test, [part.test for part in parts]),
            task_names=[part.name for part in parts],
            task_classes=[[dataset.classes[index] for index in part.classes] for part in parts],
            encoding=encoding,
            evaluated_on="validation" if self.validation else "test",
            classes=dataset.classes,
            positive_class=None if positive is None else dataset.classes[positive],
            validation=views(dataset.train, validation_rows) if validation else None,
        )

    def _require_a_choice(self, spec: Spec, parts: list[Slice]) -> None:
        for part, outputs in zip(parts, spec.task_outputs, strict=True):
            if (self.setting == "task" and len(outputs) == 1) or (self.setting == "domain" and spec.n_outputs == 1):
                raise ConfigError(
                    f"The task '{part.name}' of {self.name} has one class, so in the {self.setting} setting any model "
                    "would score 100%. Use fewer tasks, or scenario.setting=class."
                )

    def _narrow(self, part: Slice, dataset: Dataset, held_out: np.ndarray | None, rng: np.random.Generator) -> Slice:
        train, test = part.train, part.test
        if held_out is not None:
            train, test = train[~held_out[train]], test[held_out[test]]
        if self.samples_per_task is not None:
            train = train[stratified_mask(dataset.train.y[train], self.samples_per_task, rng)]
        for kind, rows in [("training", train), ("validation" if self.validation else "test", test)]:
            if not len(rows):
                raise ConfigError(f"The task '{part.name}' of {self.name} has no {kind} samples.")
        return replace(part, train=train, test=test)

    def number_outputs(self, parts: list[Slice], n_classes: int) -> np.ndarray:
        """(tasks, classes): the model output that stands for each class in each task."""
        outputs = np.tile(np.arange(n_classes), (len(parts), 1))
        if self.new_classes and self.setting == "domain":
            if len(sizes := {len(part.classes) for part in parts}) > 1:
                raise ConfigError(
                    "In the domain setting all tasks share one set of outputs, so they need equally many "
                    f"classes; these have {' or '.join(map(str, sorted(sizes)))}. Use the task or class setting."
                )
            outputs[:] = 0
            for part in parts:
                outputs[:, part.classes] = np.arange(len(part.classes))
        elif not self.new_classes and self.setting != "domain":
            outputs += n_classes * np.arange(len(parts))[:, None]
        return outputs


def _positive_index(dataset: Dataset, outputs: np.ndarray) -> int | None:
    """The class that output 1 must stand for, where two classes have two outputs. Metrics count it as positive."""
    if len(dataset.classes) != 2 or outputs.max() != 1:
        return None
    if dataset.groups is None:
        return dataset.positive_index
    return dataset.require_positive("The gaps between groups depend")


def _per_channel(mean: Any, std: Any, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not {np.size(mean), np.size(std)} <= {1, channels}:
        raise ConfigError(f"scenario.normalize takes [mean, std], each a number or {channels} of them.")
    return tuple(np.ravel(mean).tolist()), tuple(np.ravel(std).tolist())


def _resident(x: torch.Tensor, device: torch.device) -> torch.Tensor:
    """On the device, unless that would take half of its free memory: then each block is copied in its turn."""
    return x if device.type == "cuda" and x.nbytes > torch.cuda.mem_get_info(device)[0] / 2 else x.to(device)
