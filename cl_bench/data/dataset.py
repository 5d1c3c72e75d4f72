"""A labelled data set, whose inputs are tensors or are read from disk."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor

from cl_bench.data.pixels import InputKind, input_kind
from cl_bench.data.sources import Source
from cl_bench.data.stratify import share_of_each, stratified_mask
from cl_bench.errors import ConfigError
from cl_bench.options import position_of

_HASHED_BYTES = 2**24
# Pairs of names, negative and positive, that leave no doubt. The last is the Adult census's.
_PLAIN_PAIRS = [
    *[("0", "1"), ("-1", "1"), ("-1", "+1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("f", "t")],
    *[("negative", "positive"), ("neg", "pos"), ("<=50k", ">50k")],
]


@dataclass(frozen=True)
class Split:
    """Inputs, with one class index per row and optionally a group and a task index.

    Images are (N, C, H, W). uint8 inputs stand for pixels, and reach the model divided by 255. Inputs that
    are too large for memory are a `Source`.
    """

    x: Tensor | Source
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
    kind: InputKind | None = None
    """What the inputs are, where the user says so."""
    whole_pictures: bool = False
    """Whether each image has a size of its own, and a last channel that marks where in its row it lies."""
    lost_edges: bool = False
    """Whether images were cropped at decoding without the user's asking."""
    in_time_order: bool = False
    """Whether each task's rows are in the order of time, so that its latest are the ones to hold out."""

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
        self,
        train_rows: Sequence[np.ndarray],
        test_rows: Sequence[np.ndarray],
        validation_rows: Sequence[np.ndarray] = (),
    ) -> tuple["Dataset", dict[str, Any] | None]:
        """A table's columns as inputs, given each task's rows. Only the training rows are learned from.

        `validation_rows` are rows of the training split, and are encoded as test rows are.
        """
        if self.frames is None:
            return self, None
        from cl_bench.tables.encoding import encode

        train_frame, test_frame = self.frames
        encoding = self.fit_encoding(train_frame, train_rows)
        validated_in = _first_task(validation_rows, len(self.train))
        tested_in = _first_task(test_rows, len(self.test))
        if train_frame is test_frame:
            train = test = torch.from_numpy(encode(train_frame, encoding, np.minimum(validated_in, tested_in)))
        else:
            train = torch.from_numpy(encode(train_frame, encoding, validated_in))
            test = torch.from_numpy(encode(test_frame, encoding, tested_in))
        return replace(self, train=replace(self.train, x=train), test=replace(self.test, x=test), frames=None), encoding

    def fit_encoding(self, frame: Any, rows_by_task: Sequence[np.ndarray]) -> dict[str, Any]:
        from cl_bench.tables.encoding import fit

        return fit(frame, rows_by_task, self.notation)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.x.shape[1:])

    @property
    def input_kind(self) -> InputKind:
        return input_kind(self.kind, self.train.x.dtype == torch.uint8, self.pixel_ranges)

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
            for column in itertools.chain(self._hashed_inputs(index, split.x), (split.y, split.group, split.task)):
                if column is not None:
                    digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()

    def _hashed_inputs(self, index: int, x: Tensor | Source) -> Iterator[np.ndarray]:
        if self.frames is not None:
            from pandas.util import hash_pandas_object

            yield hash_pandas_object(self.frames[index], index=False).to_numpy()
        elif self.inputs_digest is not None:
            yield np.array([self.inputs_digest], "S")
        elif isinstance(x, Tensor):
            yield x.numpy(force=True)
        else:
            for chunk in x.chunks(np.arange(len(x)), max(1, _HASHED_BYTES // x.row_bytes)):
                yield chunk.numpy()


def _first_task(rows_by_task: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
    """The first task that has each row, or a number beyond every task's."""
    tasks = np.full(n_rows, np.iinfo(np.int64).max)
    for task in reversed(range(len(rows_by_task))):
        tasks[rows_by_task[task]] = task
    return tasks
