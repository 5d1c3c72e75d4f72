"""Many steps in each of Lightning's batches, for runs in which nothing needs to see each one."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from cl_bench.scenarios import Batch
from cl_bench.training.module import ContinualModule
from cl_bench.training.optimizers import weights_of
from cl_bench.training.overheads import stepper

BLOCK_SECONDS = 0.1


class BlockModule(ContinualModule):
    """The same steps to the bit, without Lightning's cost per batch, which is more than a small model's step.

    Each of Lightning's batches is one and the same iterator over the phase's minibatches. It is for one device
    at full precision, with no logger, callback or accumulation.
    """

    is_watched = False

    def __init__(self, *args: Any, clip_norm: float | None) -> None:
        super().__init__(*args)
        self.automatic_optimization = False
        self.clip_norm = clip_norm
        self.interrupted: Callable[[], object] = lambda: False
        """Whether to end the block now."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.fit.start_optimizer(self.optimizer_factory)
        self.step_optimizer = stepper(self.fit.optimizer)  # Before a scheduler wraps the step.
        self.fit.start_scheduler()
        return self.fit.optimizer

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def training_step(self, batches: Iterator[Batch], batch_idx: int) -> None:  # type: ignore[override]
        fit = self.fit
        model = self.model
        weights = weights_of(fit.optimizer)
        pause_every = self.settings.eval_every or fit.total
        deadline = time.perf_counter() + BLOCK_SECONDS
        for batch in batches:
            step, loss, _ = self.compute_loss(batch)
            for weight in weights:
                weight.grad = None
            loss.backward()
            fit.strategy.before_update(model, step)
            if self.clip_norm:
                nn.utils.clip_grad_norm_(weights, self.clip_norm)
            self.step_optimizer()
            fit.strategy.after_update(model, step)
            fit.count_step(loss.detach())
            if fit.scheduler is not None:
                fit.scheduler.step()
            if fit.step % pause_every == 0 or time.perf_counter() > deadline or self.interrupted():
                break
        self.trainer.should_stop = fit.step == fit.total
