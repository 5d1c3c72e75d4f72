"""The LightningDataModule: a sequence of tasks, one phase at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import LightningDataModule

from cl_bench.errors import ConfigError
from cl_bench.scenarios import Batch, Samples, TaskSequence
from cl_bench.training.fit import Fit


class ContinualDataModule(LightningDataModule):
    """Serves the phase that `ContinualModule.learn` has come to. Batches are on the run's device already."""

    sequence: TaskSequence
    accumulate: int
    """The Trainer's `accumulate_grad_batches`, as the budget counts steps of that many batches."""
    eval_batch_size: int
    stage: int
    fit: Fit | None

    def __init__(self, sequence: TaskSequence, eval_batch_size: int, accumulate: int = 1) -> None:
        super().__init__()
        self.sequence = sequence
        self.eval_batch_size = eval_batch_size
        self.accumulate = accumulate
        self.stage = 0
        self.fit = None
        self._interval: int | None = None

    @property
    def n_tasks(self) -> int:
        return self.sequence.spec.n_tasks

    def _current_fit(self) -> Fit:
        if self.fit is None:
            raise ConfigError("Call Trainer.fit within `for fit in module.learn(data, task)`, which picks the data.")
        return self.fit

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def train_dataloader(self) -> "_Epoch":
        loader = _Epoch(self._current_fit())
        trainer = self.trainer
        if trainer and isinstance(trainer.val_check_interval, int) and trainer.check_val_every_n_epoch is not None:
            # Tasks differ in size, and Lightning refuses an interval that is longer than the epoch.
            self._interval = self._interval or trainer.val_check_interval
            trainer.val_check_interval = min(self._interval, max(len(loader), 1))
        return loader

    def val_dataloader(self) -> "_InOrder | list[Batch]":
        """The task's rows of `train.validation`; those of all tasks so far for a strategy that trains on them all."""
        if self.sequence.validation is None:
            return []
        first = 0 if "past_data" in self._current_fit().learner.strategy.needs else self.stage
        return _InOrder(self.sequence.validation[first : self.stage + 1], self.eval_batch_size)

    def test_dataloader(self) -> "list[_InOrder]":
        """A loader for each task so far."""
        return [_InOrder([test], self.eval_batch_size) for test in self.sequence.test[: self.stage + 1]]


@dataclass(frozen=True)
class _Epoch:
    """The rest of the epoch that the fit has come to."""

    fit: Fit

    def __len__(self) -> int:
        return len(self.fit.order.rest_of_epoch(self.fit.step, self.fit.total))

    def __iter__(self) -> Iterator[Batch]:
        yield from self.fit.order.epoch(self.fit.step, self.fit.total)


@dataclass(frozen=True)
class _InOrder:
    """Batches that each hold rows of one task."""

    tasks: Sequence[Samples]
    batch_size: int

    def __len__(self) -> int:
        return sum(-(-len(task) // self.batch_size) for task in self.tasks)

    def __iter__(self) -> Iterator[Batch]:
        for task in self.tasks:
            yield from task.batches(self.batch_size)
