"""Rows of data: a `Batch` holds them, and `Samples` is a view that makes batches on demand."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cl_bench.data.sources import Source
from cl_bench.transforms.base import on_device

__all__ = ["Batch", "Samples", "Transform", "on_device"]

Transform = Callable[[Tensor], Tensor]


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
        """The task that each row comes from."""
        return self.tags.select(1, 2)

    @property
    def group(self) -> Tensor:
        """Each row's number among `spec.group_names`."""
        return self.tags.select(1, 3)


@dataclass
class Batch(_Tagged):
    """Raw inputs, before augmentation and scaling. `batch[rows]` takes a slice, a mask or row numbers.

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
        """`weight`, with ones in place of None."""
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
    """Chosen rows of a shared source. Each task's transform is applied per batch, so tasks copy no inputs.

    `samples[rows]` takes a slice, a mask or row numbers, and loads nothing.
    """

    source: Tensor | Source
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
        return math.prod(self.source.shape[1:]) * self.source.dtype.itemsize

    def sample(self, count: int | None, rng: np.random.Generator) -> Self:
        """Up to `count` distinct rows in random order; None gives the view itself."""
        return self if count is None else self[rng.choice(len(self), min(count, len(self)), replace=False)]

    @staticmethod
    def concatenate(parts: Sequence["Samples"]) -> "Samples":
        """The rows of each view in turn, without loading any."""
        first = parts[0]
        if len({part.target is None for part in parts}) > 1:
            raise ValueError("Rows that have a target cannot be joined with rows that have none.")
        tasks = {part.only_task for part in parts}
        only_task = tasks.pop() if len(tasks) == 1 else None
        tags = torch.cat([part.tags for part in parts])
        target = None if first.target is None else torch.cat([part.y for part in parts])
        if all(part.source is first.source and part.transforms == first.transforms for part in parts):
            rows = torch.cat([part.rows for part in parts])
            return Samples(first.source, rows, tags, first.transforms, only_task, target)
        return Samples(_Pooled(parts), torch.arange(len(tags), device=tags.device), tags, (), only_task, target)

    def join(self, batch: Batch) -> "Samples":
        """These rows and then the batch's, such as a memory's, as data to train on. The view is not loaded."""
        return Samples.concatenate([self, batch.as_samples()])

    def load(self) -> Batch:
        """All rows as one batch, which shares no memory with the data set."""
        if isinstance(self.source, Tensor):
            return self._batch(self.source.index_select(0, self.rows.to(self.source.device)))
        return self._batch(self.source[self.rows.cpu().numpy()])

    def batches(self, size: int) -> Iterator[Batch]:
        """The rows in order, `size` at a time. Those on disk are read ahead, until the iterator is dropped."""
        views = (self[start : start + size] for start in range(0, len(self), size))
        if isinstance(self.source, Tensor):
            yield from (view.load() for view in views)
            return
        with closing(self.source.chunks(self.rows.cpu().numpy(), size)) as chunks:
            yield from (view._batch(x) for view, x in zip(views, chunks, strict=True))

    def _batch(self, x: Tensor) -> Batch:
        """From the source's rows for this view."""
        x = x.to(self.tags.device)
        if self.only_task is not None and self.transforms:
            transform = self.transforms[self.only_task]
            x = x if transform is None else transform(x)
        elif any(self.transforms):
            for task in self.task.unique().tolist():
                transform = self.transforms[task]
                if transform is not None:
                    rows = (self.task == task).nonzero().squeeze(1)
                    x.index_copy_(0, rows, transform(x.index_select(0, rows)))
        target = None if self.target is None else self.target.clone()
        return Batch(x, self.tags.clone(), self.only_task, target=target)


class _Pooled(Source):
    """Views of different sources, end to end. Each row comes as its own view would load it."""

    def __init__(self, parts: Sequence[Samples]) -> None:
        forms = {(tuple(part.source.shape[1:]), part.source.dtype) for part in parts}
        if len(forms) > 1:
            raise ValueError(f"Only raw rows of one shape and type can be joined, not {forms}.")
        [(row_shape, self.dtype)] = forms
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.shape = (int(self.starts[-1]), *row_shape)
        self.workers = max((part.source.workers for part in parts if isinstance(part.source, Source)), default=0)

    def read(self, rows: np.ndarray) -> Tensor:
        device = self.parts[0].tags.device
        x = torch.empty(len(rows), *self.shape[1:], dtype=self.dtype, device=device)
        owners = self.starts.searchsorted(rows, side="right") - 1
        for owner in np.unique(owners):
            places = np.flatnonzero(owners == owner)
            view = self.parts[owner][on_device(rows[places] - self.starts[owner], device)]
            if isinstance(view.source, Tensor):
                batch = view.load()
            else:
                # `load` would start workers of its own, and this may be one.
                batch = view._batch(view.source.read(view.rows.cpu().numpy()))
            x.index_copy_(0, on_device(places, device), batch.x)
        return x
