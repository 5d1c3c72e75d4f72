"""A labelled data set, held whole as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from cl_bench.data.stratify import share_of_each, stratified_mask
from cl_bench.errors import ConfigError
from cl_bench.options import position_of

# Pairs of names, negative and positive, that leave no doubt. The last is the Adult census's.
_PLAIN_PAIRS = [
    *[("0", "1"), ("-1", "1"), ("-1", "+1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t")],
    *[("negative", "positive"), ("neg", "pos"), ("<=50k", ">50k")],
]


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
class Unsplit:
    """Of data that came as one list of rows: which of them became test rows, and the share that was asked for."""

    is_test: np.ndarray
    test_share: float

    def joined(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """A column of both splits, in the order that the rows came in."""
        whole = np.empty((len(self.is_test), *train.shape[1:]), train.dtype)
        whole[~self.is_test] = train
        whole[self.is_test] = test
        return whole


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
    """A table's training and test columns. Until `encoded`, the splits' `x` only holds their place."""
    notation: Any = None
    """How a table's file writes its values."""
    positive: int | str | None = None
    """The positive one of two classes, where the user names it."""
    task_order: list[int | str] | None = None
    """The order of `tasks`, where the file states one."""
    unsplit: Unsplit | None = None
    pixel_ranges: dict[str, tuple[float, float]] | None = None
    """The values in the user's files or arrays that became black and white, for each kind of pixel."""

    def __post_init__(self) -> None:
        if self.positive is not None and (len(self.classes) != 2 or self.positive_index is None):
            raise ConfigError(
                f"dataset.positive={self.positive} must be one of two classes, and {self.name} has {self.classes[:20]}."
            )

    @property
    def positive_index(self) -> int | None:
        """Which of two classes is the positive one; None unless the user says so, or their names do."""
        names = [str(name) for name in self.classes]
        if self.positive is None:
            found = {name.casefold() for name in names}
            pair = next((pair for pair in _PLAIN_PAIRS if found == set(pair) and len(names) == 2), None)
            return None if pair is None else position_of(pair[1], names)
        if self.positive in self.classes:
            return self.classes.index(self.positive)
        return position_of(str(self.positive), names)

    def require_positive(self, purpose: str) -> int:
        if self.positive_index is None:
            first, second = self.classes
            raise ConfigError(
                f"{purpose} on which class is the positive one, '{first}' or '{second}'. Say so with "
                "dataset.positive, or from Python with the data set's argument positive."
            )
        return self.positive_index

    def validation_mask(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """Which training rows to hold out. A task's, or a table's class's, depend on its own rows alone."""
        labels = self.train.y
        if self.tasks is not None and self.train.task is not None:
            return share_of_each(self.train.task, labels, share, rng)
        if self.frames is not None:
            return share_of_each(labels, labels, share, rng)
        return stratified_mask(labels, round(share * len(labels)), rng)

    def encoded(
        self, train_rows: Sequence[np.ndarray], test_rows: Sequence[np.ndarray]
    ) -> tuple["Dataset", dict[str, Any] | None]:
        """A table's columns as inputs, given each task's rows. Only the training rows are learned from."""
        if self.frames is None:
            return self, None
        from cl_bench.tables.encoding import encode

        encoding = self.fit_encoding(self.frames[0], train_rows)
        task_of_row = np.full(len(self.test), len(test_rows))
        for task in reversed(range(len(test_rows))):
            task_of_row[test_rows[task]] = task
        test = torch.from_numpy(encode(self.frames[1], encoding, task_of_row))
        # Validation rows are among the training split's.
        train = test if self.frames[0] is self.frames[1] else torch.from_numpy(encode(self.frames[0], encoding))
        return replace(self, train=replace(self.train, x=train), test=replace(self.test, x=test), frames=None), encoding

    def fit_encoding(self, frame: Any, rows_by_task: Sequence[np.ndarray]) -> dict[str, Any]:
        from cl_bench.tables.encoding import fit

        return fit(frame, rows_by_task, self.notation)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.x.shape[1:])

    @property
    def fingerprint(self) -> str:
        """A hash of every input and label as they are now, which tells whether two runs saw the same data."""
        facts: list[Any] = []
        if self.frames is not None:
            facts += [(name, column.dtype.name) for name, column in self.frames[0].items()]
        if self.task_order is not None:
            facts.append(self.task_order)
        if self.positive is not None and self.positive_index == 0:
            facts.append(self.classes[0])
        return self.digest(*facts)

    def digest(self, *facts: Any) -> str:
        """A hash of the rows, their names and these facts."""
        digest = xxhash.xxh3_128(repr((self.input_shape, self.classes, self.groups, self.tasks, *facts)).encode())
        for index, split in enumerate((self.train, self.test)):
            if self.frames is not None:
                from pandas.util import hash_pandas_object

                inputs = hash_pandas_object(self.frames[index], index=False).to_numpy()
            elif self.inputs_digest is not None:
                inputs = np.array([self.inputs_digest], "S")
            else:
                inputs = split.x.numpy(force=True)
            for column in (inputs, split.y, split.group, split.task):
                if column is not None:
                    digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()
