"""Rows of data: a `Batch` holds them, and `Samples` is a view that makes batches on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

Transform = Callable[[Tensor], Tensor]


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    """For the draws of each step, which must not make the host wait until a GPU has caught up."""
    return torch.from_numpy(values).to(device, non_blocking=device.type == "cuda")


def _rows(column: Tensor | None, rows: slice | Tensor | np.ndarray) -> Tensor | None:
    return None if column is None else column[rows]


class _Tagged:
    """Four integers per row, in one tensor so that indexing or joining rows is a single operation."""

    tags: Tensor
    target: Tensor | None

    def __len__(self) -> int:
        return self.tags.shape[0]

    @property
    def y(self) -> Tensor:
        """What the model should give: the number of an output, or else the `target`."""
        return self.tags.select(1, 0) if self.target is None else self.target

    @property
    def label(self) -> Tensor:
        """The class in the data set. It differs from `y` where tasks share or repeat outputs."""
        return self.tags.select(1, 1)

    @property
    def task(self) -> Tensor:
        return self.tags.select(1, 2)

    @property
    def group(self) -> Tensor:
        return self.tags.select(1, 3)


@dataclass
class Batch(_Tagged):
    """Raw inputs, before augmentation and scaling.

    `only_task` is the task of every row, where that is known. `weight` gives each row's share of the task
    loss, which is a weighted mean; None means equal shares. `target` is for objectives whose targets are not classes.
    """

    x: Tensor
    tags: Tensor
    only_task: int | None = None
    weight: Tensor | None = None
    target: Tensor | None = None

    @property
    def task_id(self) -> int | Tensor:
        """What to pass as the model's `task`: one head is cheaper than a head per row."""
        return self.task if self.only_task is None else self.only_task

    @property
    def weights(self) -> Tensor:
        return torch.ones(len(self), device=self.x.device) if self.weight is None else self.weight

    def __getitem__(self, rows: slice | Tensor) -> "Batch":
        return Batch(self.x[rows], self.tags[rows], self.only_task, _rows(self.weight, rows), _rows(self.target, rows))

    def join(self, other: "Batch", weight: float = 1.0) -> "Batch":
        """These rows and then the other's, whose weights are multiplied by `weight`."""
        equal = weight == 1 and self.weight is None and other.weight is None
        return Batch(
            torch.cat([self.x, other.x]),
            torch.cat([self.tags, other.tags]),
            self.only_task if self.only_task == other.only_task else None,
            None if equal else torch.cat([self.weights, other.weights * weight]),
            None if self.target is None else torch.cat([self.target, other.y]),
        )

    def as_samples(self) -> "Samples":
        """These rows as data to train on."""
        rows = torch.arange(len(self), device=self.x.device)
        return Samples(self.x, rows, self.tags, transforms=(), target=self.target)

    def split(self, size: int) -> list["Batch"]:
        if self.weight is not None or self.target is not None:
            return [self[start : start + size] for start in range(0, len(self), size)]
        return [Batch(*rows, self.only_task) for rows in zip(self.x.split(size), self.tags.split(size), strict=True)]


@dataclass(frozen=True)
class Samples(_Tagged):
    """Chosen rows of a shared tensor. Each task's transform is applied per batch, so tasks copy no inputs."""

    source: Tensor
    rows: Tensor
    tags: Tensor
    transforms: tuple[Transform | None, ...]
    only_task: int | None = None
    target: Tensor | None = None

    def __getitem__(self, rows: slice | Tensor | np.ndarray) -> Self:
        return replace(self, rows=self.rows[rows], tags=self.tags[rows], target=_rows(self.target, rows))

    @property
    def row_bytes(self) -> int:
        """The size of one loaded input."""
        return self.source[0].nbytes

    def sample(self, count: int | None, rng: np.random.Generator) -> Self:
        """Up to `count` distinct rows in random order; None gives the view itself."""
        return self if count is None else self[rng.choice(len(self), min(count, len(self)), replace=False)]

    @staticmethod
    def concatenate(parts: Sequence["Samples"]) -> "Samples":
        """Join views of the same split."""
        tasks = {part.only_task for part in parts}
        return replace(
            parts[0],
            rows=torch.cat([part.rows for part in parts]),
            tags=torch.cat([part.tags for part in parts]),
            only_task=tasks.pop() if len(tasks) == 1 else None,
            target=None if parts[0].target is None else torch.cat([part.y for part in parts]),
        )

    def load(self) -> Batch:
        """All rows as one batch, which shares no memory with the data set."""
        x = self.source.index_select(0, self.rows.to(self.source.device)).to(self.tags.device)
        if self.only_task is not None:
            transform = self.transforms[self.only_task]
            x = x if transform is None else transform(x)
        elif any(self.transforms):
            for task in self.task.unique().tolist():
                if (transform := self.transforms[task]) is not None:
                    rows = (self.task == task).nonzero().squeeze(1)
                    x.index_copy_(0, rows, transform(x.index_select(0, rows)))
        target = None if self.target is None else self.target.clone()
        return Batch(x, self.tags.clone(), self.only_task, target=target)

    def batches(self, size: int) -> Iterator[Batch]:
        for start in range(0, len(self), size):
            yield self[start : start + size].load()
