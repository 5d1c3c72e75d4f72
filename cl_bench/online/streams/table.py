"""The user's table, row by row."""

from pathlib import Path
from typing import Literal

import numpy as np
import xxhash

from cl_bench.errors import DataError
from cl_bench.online.streams.base import Block
from cl_bench.online.streams.classification import Classification
from cl_bench.options import Name, checked


class Table(Classification):
    """A file in row order, read as `data.table` does. Each row is standardised by the rows up to it alone."""

    changes = None
    group_of_row: np.ndarray | None

    @checked
    def __init__(
        self,
        path: Path,
        label: Name,
        group: Name | None = None,
        ignore: Name | list[Name] | None = None,
        encoding: str | None = None,
        decimal: Literal["point", "comma"] = "point",
        inputs: Name | list[Name] | None = None,
        categorical: Name | list[Name] | None = None,
        missing: Name | list[Name] | None = None,
    ) -> None:
        from cl_bench.tables.cells import column_key
        from cl_bench.tables.encoding import encode, fit_stream
        from cl_bench.tables.names import indices
        from cl_bench.tables.reading import Roles, input_columns, notation_of, read_table

        roles = Roles(group=group, inputs=inputs, ignore=ignore, categorical=categorical)
        frame = read_table(path, label, roles, notation_of(decimal, missing), encoding)
        try:
            self.labels, classes = indices([frame[column_key(label)]], at_least=2)
            self.group_of_row, groups = indices([frame[column_key(group)]]) if group else (None, [])
            columns = input_columns(frame, label, roles)
            self.x = encode(columns, fit_stream(columns), missing=np.nan)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        self.groups, self.length, self.width = tuple(map(str, groups)), len(frame), self.x.shape[1] + 1
        self.targets = np.array([[0.0], [1.0]]) if len(classes) == 2 else np.eye(len(classes))
        self.outputs = self.targets.shape[1]
        digest = xxhash.xxh3_128(self.x.data)
        digest.update(self.labels.data)
        if self.group_of_row is not None:
            digest.update(self.group_of_row.data)
            digest.update(repr(self.groups).encode())
        self.fingerprint = digest.hexdigest()

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        super().setup(rounds, repeats, rng)
        self.sums = np.zeros((3, 1, self.width - 1))

    def draw(self, times: np.ndarray) -> Block:
        present = ~np.isnan(self.x[times])
        x = np.nan_to_num(self.x[times]).astype(float)
        count, total, squares = running = self.sums + np.cumsum([present, x, x * x], axis=1)
        self.sums = running[:, -1:]
        mean = total / count.clip(min=1)
        variance = squares / count.clip(min=1) - mean**2
        varies = present & (variance > 1e-10 * mean**2)
        context = np.ones((len(times), self.width))
        context[:, :-1] = np.where(varies, x - mean, 0) / np.sqrt(np.where(varies, variance, 1))

        def repeated(rows: np.ndarray) -> np.ndarray:
            return np.repeat(rows[:, None], self.repeats, axis=1)

        group = None if self.group_of_row is None else repeated(self.group_of_row[times])
        # The running moments move a repeated value a little in each round, which a two-sample test takes for drift.
        return Block(repeated(self.targets[self.labels[times]]), repeated(context), group=group, inputs=repeated(x))
