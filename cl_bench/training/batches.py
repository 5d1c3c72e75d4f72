"""The order in which a phase takes its data."""

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch

from cl_bench.scenarios import Batch, Samples
from cl_bench.seeding import generator

# Loading has a cost per call, so several small batches are loaded at once.
_BYTES_PER_LOAD = 2**22


@dataclass(frozen=True)
class BatchOrder:
    """Each step's minibatches. They depend on the seed and the step alone, so a fit can go on from any step."""

    data: Samples
    batch_size: int
    accumulate: int
    """Minibatches per step."""
    stream: tuple[int, str, int] | None
    """The seed, the purpose and the task of the random stream that shuffles. None keeps the data's order."""
    avoid_single_row: bool
    """Whether a last minibatch of one row joins the one before, as BatchNorm cannot train on it."""

    @cached_property
    def batches_per_epoch(self) -> int:
        single_row = len(self.data) % self.batch_size == 1 and len(self.data) > 1
        return math.ceil(len(self.data) / self.batch_size) - (single_row and self.avoid_single_row)

    @cached_property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.batches_per_epoch / self.accumulate)

    def rest_of_epoch(self, step: int, total: int) -> range:
        """The numbers of the minibatches from that step to the end of its epoch, or to the step `total`."""
        first = step % self.steps_per_epoch
        return range(first * self.accumulate, min((first + total - step) * self.accumulate, self.batches_per_epoch))

    def rows_in_step(self, step: int) -> int:
        numbers = self.rest_of_epoch(step, step + 1)
        return self._first_row(numbers.stop) - self._first_row(numbers.start)

    def _first_row(self, number: int) -> int:
        return len(self.data) if number == self.batches_per_epoch else number * self.batch_size

    def epoch(self, step: int, total: int) -> Iterator[Batch]:
        """The minibatches of `rest_of_epoch`."""
        data = self.data
        if self.stream is not None:
            shuffler = generator(*self.stream, step // self.steps_per_epoch)
            data = data[torch.from_numpy(shuffler.permutation(len(data)))]
        numbers = self.rest_of_epoch(step, total)
        data = data[self._first_row(numbers.start) : self._first_row(numbers.stop)]
        per_load = max(1, _BYTES_PER_LOAD // (self.batch_size * data.row_bytes))
        batches = (batch for part in data.batches(per_load * self.batch_size) for batch in part.split(self.batch_size))
        for number, batch in zip(numbers, batches, strict=False):
            if number == numbers[-1] and len(data) > len(numbers) * self.batch_size:
                batch = batch.join(next(batches))
            yield batch

    def remaining(self, step: int, total: int) -> Generator[Batch, None, None]:
        """The minibatches of all the epochs from that step on."""
        while step < total:
            yield from self.epoch(step, total)
            step += self.steps_per_epoch - step % self.steps_per_epoch
