"""Inputs that are not held in memory, but read by row number. Those that fit in memory are a plain tensor."""

import math
import mmap
import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_bench.errors import DataError

_CHUNKS_AHEAD = 2
_ROWS_PER_JOB = 16


class Source(ABC):
    """Rows of one shape and type. A subclass sets those and implements `read`. Indexing gives a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    workers: int = 0
    """How many threads read ahead. With 0, rows are read when they are asked for."""

    @abstractmethod
    def read(self, rows: np.ndarray) -> Tensor:
        """A new tensor of these rows, in their order. Several threads may call it at once."""

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Tensor:
        rows = np.asarray(range(len(self))[index] if isinstance(index, int | slice) else index)
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        if rows.ndim == 0 or len(rows) <= _ROWS_PER_JOB:
            return self.read(rows.astype(np.int64).ravel()).view(*rows.shape, *self.shape[1:])
        [x] = self.chunks(rows, len(rows))
        return x

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return len(self) * self.row_bytes

    def chunks(self, rows: np.ndarray, size: int) -> Generator[Tensor, None, None]:
        """The rows, `size` at a time, while the workers read the next. They end when the iterator is dropped."""
        chunks = (rows[start : start + size] for start in range(0, len(rows), size))
        if not self.workers:
            yield from map(self.read, chunks)
            return
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="cl_bench-reader")
        pending: deque[list[Future[Tensor]]] = deque()
        try:
            for chunk in chunks:
                n_jobs = max(min(self.workers, len(chunk)), len(chunk) // _ROWS_PER_JOB)
                pending.append([pool.submit(self.read, part) for part in np.array_split(chunk, n_jobs)])
                if len(pending) > _CHUNKS_AHEAD:
                    yield torch.cat([job.result() for job in pending.popleft()])
            while pending:
                yield torch.cat([job.result() for job in pending.popleft()])
        finally:
            pool.shutdown(cancel_futures=True)


class MemoryMap(Source):
    """The rows `start` to `stop` of an .npy file, which may be larger than memory. It is pickled as its path."""

    def __init__(self, path: str | Path, start: int = 0, stop: int | None = None, workers: int = 1) -> None:
        self.path = Path(path).expanduser().resolve()
        try:
            array = np.lib.format.open_memmap(self.path, mode="r")
            self.dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
            # Kept open, so that the run outlives the file's deletion.
            self.descriptor = os.open(self.path, os.O_RDONLY)
        except (OSError, EOFError, TypeError, ValueError) as error:
            raise DataError(f"{self.path} cannot be read as an .npy file of numbers ({error}).") from error
        weakref.finalize(self, os.close, self.descriptor)
        if not array.ndim or not array.flags.c_contiguous:
            raise DataError(f"{self.path} does not hold one row after another. Save numpy.ascontiguousarray of it.")
        self.span = range(len(array))[start:stop]
        self.shape = (len(self.span), *array.shape[1:])
        self.stored_type = array.dtype
        self.offset = array.offset + self.span.start * self.row_bytes
        self.workers = workers

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return MemoryMap, (self.path, self.span.start, self.span.stop, self.workers)

    def read(self, rows: np.ndarray) -> Tensor:
        # Mapped anew, as a process is charged for every page that it has read of a map that it keeps.
        with mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ) as pages:
            x = np.ndarray(self.shape, self.stored_type, pages, self.offset).take(rows, axis=0)
        return torch.from_numpy(x)
