"""What a scenario is: its options, the method that cuts the data, and the path from there to a sequence of tasks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import Configurable, Setting, Share, checked
from cl_bench.scenarios.inputs import fit_pipeline, per_channel
from cl_bench.scenarios.outputs import numbered_outputs, positive_index
from cl_bench.scenarios.samples import Transform
from cl_bench.scenarios.selection import capped, held_out_of_tasks
from cl_bench.scenarios.sequence import Spec, TaskSequence
from cl_bench.scenarios.views import Views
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
    """A way to cut a data set into tasks. A subclass implements `divide`.

    `validation` is a share of the training rows that is reported in place of the test set. `samples_per_task` and
    `test_samples_per_task` are stratified caps. `augment` is a crop and a flip; `train_transform` and
    `eval_transform` take any others, as `cl_bench.transforms` names them or as callables of one image.
    """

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
        test_samples_per_task: PositiveInt | None = None,
        train_transform: Any = None,
        eval_transform: Any = None,
    ) -> None:
        self.dataset = dataset
        self.name = name or self.name or type(self).__name__.lower()
        self.setting = setting or self.settings[0]
        self.validation = validation
        self.samples_per_task = samples_per_task
        self.test_samples_per_task = test_samples_per_task
        self.augment = augment
        self.normalize = normalize
        self.train_transform = train_transform
        self.eval_transform = eval_transform
        if self.setting not in self.settings:
            raise ConfigError(f"{self.name} has no {setting} setting. Choose {' or '.join(self.settings)}.")
        for option in ("augment", "train_transform", "eval_transform"):
            if getattr(self, option):
                self.require_images(f"scenario.{option}")
        if normalize is not None and dataset.input_kind == "tokens":
            raise ConfigError(f"{dataset.name} holds tokens, which scenario.normalize would garble. Unset it.")

    @abstractmethod
    def divide(self, dataset: Dataset, rng: np.random.Generator) -> list[Slice]:
        """The tasks, in training order. Draw anything random from `rng`."""

    def prepare(self, dataset: Dataset, rng: np.random.Generator) -> Dataset:
        """The data to divide. A scenario that changes inputs or labels sample by sample does so here."""
        return dataset

    def number_outputs(self, parts: list[Slice], n_classes: int) -> np.ndarray:
        """(tasks, classes): the model output that stands for each class in each task."""
        return numbered_outputs([part.classes for part in parts], n_classes, self.setting, self.new_classes)

    def validation_rows(self, dataset: Dataset, parts: list[Slice], held_out: np.ndarray) -> list[np.ndarray]:
        """Each task's share of the training rows that `train.validation` holds out."""
        return [part.train[held_out[part.train]] for part in parts]

    def require_images(self, feature: str) -> None:
        if self.dataset.input_kind == "tokens":
            raise ConfigError(f"{feature} needs images, but {self.dataset.name} holds tokens.")
        if len(self.dataset.input_shape) != 3:
            raise ConfigError(f"{feature} needs images, but each input has shape {self.dataset.input_shape}.")

    def build(
        self, seed: int = 0, device: torch.device | str = "cpu", batch_size: int = 128, validation: float | None = None
    ) -> TaskSequence:
        """The tasks. `validation` is `train.validation`, the share of each that is held out for callbacks."""
        dataset, parts = self._cut(seed)
        validation_rows: list[np.ndarray] = []
        if validation:
            parts, validation_rows = self._hold_out(dataset, parts, validation, seed)
        train_rows = [part.train for part in parts]
        test_rows = [part.test for part in parts]
        dataset, encoding = dataset.encoded(train_rows, test_rows, validation_rows)

        outputs = self.number_outputs(parts, len(dataset.classes))
        positive = positive_index(dataset, outputs)
        if positive is not None and not outputs[:, positive].any():
            outputs = 1 - outputs
        spec = self._spec(dataset, parts, outputs, torch.device(device), batch_size)
        self._require_a_choice(spec, parts)

        views = Views(outputs, tuple(part.transform for part in parts), self.new_classes, spec.device)
        return TaskSequence(
            spec,
            views.of(dataset.train, train_rows),
            views.of(dataset.test, test_rows),
            task_names=[part.name for part in parts],
            task_classes=[[dataset.classes[index] for index in part.classes] for part in parts],
            encoding=encoding,
            evaluated_on=self._evaluated_on,
            classes=dataset.classes,
            positive_class=None if positive is None else dataset.classes[positive],
            validation=views.of(dataset.train, validation_rows) if validation else None,
        )

    @property
    def _evaluated_on(self) -> str:
        return "validation" if self.validation else "test"

    def _cut(self, seed: int) -> tuple[Dataset, list[Slice]]:
        """The data and its tasks, after `scenario.validation` and the caps."""
        dataset = self.prepare(self.dataset, generator(seed, "data"))
        held_out = None
        if self.validation:
            # Held out once for all tasks: a digit validated in one rotation is trained on in none.
            held_out = dataset.validation_mask(self.validation, generator(seed, "validation"))
            dataset = replace(dataset, test=dataset.train, frames=dataset.frames and (dataset.frames[0],) * 2)
        parts = []
        for task, part in enumerate(self.divide(dataset, generator(seed, "tasks"))):
            if part.transform is not None and dataset.whole_pictures:
                raise ConfigError(f"{self.name} moves pixels, which needs images of one size. Set dataset.fit=crop.")
            train = part.train if held_out is None else part.train[~held_out[part.train]]
            test = part.test if held_out is None else part.test[held_out[part.test]]
            train = capped(train, dataset.train.y, self.samples_per_task, generator(seed, "cap", task))
            # The same for every seed, as the test set is.
            test = capped(test, dataset.test.y, self.test_samples_per_task, generator(0, "test cap"))
            self._require_rows(part, train, "training")
            self._require_rows(part, test, self._evaluated_on)
            parts.append(replace(part, train=train, test=test))
        return dataset, parts

    def _hold_out(
        self, dataset: Dataset, parts: list[Slice], share: float, seed: int
    ) -> tuple[list[Slice], list[np.ndarray]]:
        """The tasks without the rows of `train.validation`, and those rows."""
        held_out = held_out_of_tasks(dataset, [part.train for part in parts], share, seed)
        validation_rows = self.validation_rows(dataset, parts, held_out)
        parts = [replace(part, train=part.train[~held_out[part.train]]) for part in parts]
        for part, rows in zip(parts, validation_rows, strict=True):
            self._require_rows(part, rows, "validation", f" Raise train.validation={share}, or give it more samples.")
            self._require_rows(part, part.train, "training", f" Lower train.validation={share}.")
        return parts, validation_rows

    def _spec(
        self, dataset: Dataset, parts: list[Slice], outputs: np.ndarray, device: torch.device, batch_size: int
    ) -> Spec:
        groups = dataset.groups or (dataset.classes if self.new_classes else [part.name for part in parts])
        pipeline = fit_pipeline(dataset, self.augment, self.train_transform, self.eval_transform)
        model_shape = dataset.input_shape if pipeline is None else pipeline.model_shape
        return Spec(
            setting=self.setting,
            input_shape=dataset.input_shape,
            task_outputs=tuple(tuple(outputs[task, part.classes].tolist()) for task, part in enumerate(parts)),
            n_outputs=int(outputs.max()) + 1,
            n_groups=len(groups),
            device=device,
            boundaries=self.boundaries,
            own_groups=dataset.groups is not None,
            group_names=tuple(map(str, groups)),
            augmented=self.augment or bool(self.train_transform),
            normalize=self.normalize and per_channel(*self.normalize, model_shape[0]),
            batch_size=batch_size,
            pixels=dataset.train.x.dtype == torch.uint8,
            pixel_ranges=dataset.pixel_ranges,
            n_classes=len(dataset.classes),
            declared_kind=dataset.kind,
            pipeline=pipeline,
        )

    def _require_rows(self, part: Slice, rows: np.ndarray, kind: str, advice: str = "") -> None:
        if not len(rows):
            raise ConfigError(f"The task '{part.name}' of {self.name} has no {kind} samples.{advice}")

    def _require_a_choice(self, spec: Spec, parts: list[Slice]) -> None:
        for part, outputs in zip(parts, spec.task_outputs, strict=True):
            if (self.setting == "task" and len(outputs) == 1) or (self.setting == "domain" and spec.n_outputs == 1):
                raise ConfigError(
                    f"The task '{part.name}' of {self.name} has one class, so in the {self.setting} setting any model "
                    "would score 100%. Use fewer tasks, or scenario.setting=class."
                )
