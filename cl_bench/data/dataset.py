"""A labelled data set, held whole as tensors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor


@dataclass(frozen=True)
class Split:
    """Inputs, with one class index per row and optionally a group and a task index.

    Images are (N, C, H, W). uint8 inputs stand for pixels, and reach the model divided by 255.
    """

    x: Tensor
    y: np.ndarray
    group: np.ndarray | None = None
    task: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Dataset:
    """`classes`, `groups` and `tasks` hold the user's own value for each index."""

    name: str
    train: Split
    test: Split
    classes: list[int | str]
    groups: list[int | str] | None = None
    tasks: list[int | str] | None = None
    gives_task_identity: bool = False
    inputs_digest: str | None = None
    """A hash of the inputs, where they are too large to hash at every run."""
    frames: tuple[Any, Any] | None = None
    """A table's training and test columns. Until `encoded`, the splits' `x` is only a hash of each row."""

    def encoded(self, fit_rows: np.ndarray) -> tuple["Dataset", dict[str, Any] | None]:
        """A table's columns as inputs, scaled and coded by what those training rows alone show."""
        if self.frames is None:
            return self, None
        from cl_bench.tables.encoding import encode, fit

        encoding = fit(self.frames[0].iloc[fit_rows])
        train, test = (torch.from_numpy(encode(frame, encoding)) for frame in self.frames)
        return replace(self, train=replace(self.train, x=train), test=replace(self.test, x=test), frames=None), encoding

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.x.shape[1:])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every input and label, which tells whether two runs saw the same data."""
        digest = xxhash.xxh3_128(repr((self.input_shape, self.classes, self.groups, self.tasks)).encode())
        for split in (self.train, self.test):
            inputs = split.x.numpy(force=True) if self.inputs_digest is None else np.array([self.inputs_digest], "S")
            for column in (inputs, split.y, split.group, split.task):
                if column is not None:
                    digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()
