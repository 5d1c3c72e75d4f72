"""The order of a task's minibatches, handed to Lightning in blocks."""

import math
from collections.abc import Iterator

import torch

from cl_bench.scenarios import Batch, Samples
from cl_bench.seeding import generator

_BLOCK_SECONDS = 0.1
_BLOCK_BYTES = 2**22


class Blocks:
    """Iterates over the rest of the current epoch, several minibatches at a time.

    Lightning spends longer on a batch than a small model does, so each of its batches is a block of ours.
    The minibatches depend only on the seed, the task and the step, and so never on the size of a block.
    """

    def __init__(
        self, data: Samples, batch_size: int, seed: int, task: int, shuffle: bool, lone_row_joins: bool
    ) -> None:
        """With `lone_row_joins`, a last minibatch of one row joins the one before: BatchNorm cannot train on it."""
        self.data, self.batch_size, self.seed, self.task, self.shuffle = data, batch_size, seed, task, shuffle
        self.joins = lone_row_joins and len(data) % batch_size == 1 and len(data) > 1
        self.steps_per_epoch = math.ceil(len(data) / batch_size) - self.joins
        self.total_steps = self.steps_per_epoch
        self.step = 0
        self.block_steps = 1
        self.pause_every: int | None = None
        """A block never runs past a multiple of this step."""

    @property
    def epochs_left(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch) - self.step // self.steps_per_epoch

    def pace(self, seconds_per_step: float) -> None:
        """Size the next blocks so that progress, checkpoints and signals get their turn ten times a second."""
        by_memory = _BLOCK_BYTES // (self.batch_size * self.data.source[0].nbytes)
        self.block_steps = max(1, min(int(_BLOCK_SECONDS / max(seconds_per_step, 1e-6)), by_memory))

    def __iter__(self) -> Iterator[list[Batch]]:
        epoch, position = divmod(self.step, self.steps_per_epoch)
        end = min(self.steps_per_epoch, self.total_steps - epoch * self.steps_per_epoch)
        data = self.data
        if self.shuffle:
            data = data[torch.from_numpy(generator(self.seed, "batches", self.task, epoch).permutation(len(data)))]
        while position < end:
            step, pause = epoch * self.steps_per_epoch + position, self.pause_every or self.total_steps
            start, position = position, min(position + self.block_steps, position + pause - step % pause, end)
            block = data[start * self.batch_size : position * self.batch_size].load().split(self.batch_size)
            if self.joins and position == self.steps_per_epoch:
                block[-1] = block[-1].join(data[-1:].load())
            yield block
