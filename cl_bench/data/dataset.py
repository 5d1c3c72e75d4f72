"""A labelled data set, held whole as tensors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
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

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.x.shape[1:])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every input and label, which tells whether two runs saw the same data."""
        digest = xxhash.xxh3_128(repr((self.input_shape, self.classes, self.groups, self.tasks)).encode())
        for split in (self.train, self.test):
            for column in (split.x.numpy(force=True), split.y, split.group, split.task):
                if column is not None:
                    digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()
