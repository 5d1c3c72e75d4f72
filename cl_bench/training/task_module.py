"""The LightningModule that trains one task."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cl_bench.errors import DivergedError
from cl_bench.scenarios import Batch
from cl_bench.strategies import Step, Task
from cl_bench.training.batches import Blocks
from cl_bench.training.learner import Learner
from cl_bench.training.overheads import backward, stepper
from cl_bench.training.randomness import global_state, set_global_state
from cl_bench.training.trainers import Trainers

LOGGED_STEPS_PER_TASK = 25

AfterBlock = Callable[[dict[int, dict[str, float]]], bool]
"""Takes the values logged during a block, by step number from 1, and returns whether to stop."""


class TaskModule(LightningModule):
    def __init__(
        self,
        learner: Learner,
        task: Task,
        blocks: Blocks,
        optimizer: torch.optim.Optimizer,
        augment_rng: np.random.Generator,
        cosine: bool,
        trainers: Trainers,
        after_block: AfterBlock,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.model = learner.model
        self.learner, self.task, self.blocks, self.optimizer = learner, task, blocks, optimizer
        self.augment_rng, self.trainers, self.after_block = augment_rng, trainers, after_block
        self.peak_rates = [group["lr"] for group in optimizer.param_groups] if cosine else []
        self.weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self.step_optimizer = stepper(optimizer)
        self.random_state = global_state(learner.spec.device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # The data lives on the device.

    def on_train_start(self) -> None:
        # Lightning reseeds at each fit if anything ever called `seed_everything`.
        set_global_state(self.random_state, self.learner.spec.device)
        self.model.train()

    def training_step(self, block: list[Batch], batch_idx: int) -> Tensor:
        started = time.perf_counter()
        blocks, precision = self.blocks, self.trainer.precision_plugin
        mixed = precision.precision != "32-true"
        autocast = precision.forward_context if mixed else nullcontext
        log_every = math.ceil(blocks.total_steps / LOGGED_STEPS_PER_TASK)
        losses = []
        logs: dict[int, dict[str, Tensor]] = {}
        # Lightning runs all of this method under autocast, where only the forward pass belongs.
        with torch.autocast(self.device.type, enabled=False) if mixed else nullcontext():
            for fresh in block:
                number = blocks.step + 1
                log: dict[str, Tensor] | None = None
                if number % log_every == 0 or number == blocks.total_steps:
                    log = logs[number] = {}
                with autocast():
                    step, loss = self._forward(fresh, log)
                self._update(step, loss)
                losses.append(loss.detach())
                blocks.step = number
        mean_loss = self._check(torch.stack(losses))
        if self.trainers.has_callbacks:
            # Callbacks expect to see every step, so blocks stay at one step, and may watch this value.
            self.log("train_loss", mean_loss, on_step=False, on_epoch=True, batch_size=len(block[0]))
        else:
            blocks.pace((time.perf_counter() - started) / len(block))
        if self.after_block({n: {name: float(value) for name, value in log.items()} for n, log in logs.items()}):
            self.trainer.should_stop = True
        return mean_loss

    def _forward(self, fresh: Batch, log: dict[str, Tensor] | None) -> tuple[Step, Tensor]:
        learner, index = self.learner, self.blocks.step
        model = learner.model
        batch = learner.strategy.prepare_batch(fresh)
        x = learner.spec.augment(batch.x, self.augment_rng)
        features = model.features(x)
        head, task = model.head, batch.task_id
        own = head.own_logits(features, task)
        progress = index, self.blocks.total_steps, index < self.blocks.steps_per_epoch
        step = Step(
            self.task, *progress, fresh, batch, x, features, partial(head.spread, own, task), self.optimizer, log
        )
        terms = learner.strategy.loss(model, step)
        # Unless a strategy has read or replaced the logits, those of the other tasks need never be made.
        y = step.batch.y
        scores, targets = (step.logits, y) if "logits" in vars(step) else (own, head.own_targets(y, task))
        loss = task_loss = _task_loss(scores, targets, step.batch.weight, terms.pop("task", None))
        for term in terms.values():
            loss = loss + term
        if log is not None:
            parts = {"task_loss": task_loss, **terms} if terms else {}
            log.update({name: value.detach() for name, value in {"loss": loss, **parts}.items()})
        return step, loss

    def _update(self, step: Step, loss: Tensor) -> None:
        learner, optimizer, trainers = self.learner, self.optimizer, self.trainers
        scaler = trainers.scaler
        for weight in self.weights:
            weight.grad = None
        # Lightning's own backward and step exist to call hooks, and cost a third of a small step.
        if trainers.has_callbacks:
            self.manual_backward(loss)
        else:
            backward(loss if scaler is None else scaler.scale(loss))
        if scaler is not None:
            scaler.unscale_(optimizer)
        learner.strategy.before_update(learner.model, step)
        if trainers.clip_norm:
            nn.utils.clip_grad_norm_(self.weights, trainers.clip_norm)
        for group, peak in zip(optimizer.param_groups, self.peak_rates, strict=False):
            group["lr"] = peak * (1 + math.cos(math.pi * step.index / self.blocks.total_steps)) / 2
        if scaler is not None:
            scale = scaler.get_scale()
            scaler.step(optimizer)
            scaler.update()
            if scaler.get_scale() < scale:
                # The step overflowed and was skipped; strategies must not accumulate its gradients.
                optimizer.zero_grad(set_to_none=False)
        elif trainers.has_callbacks:
            cast(LightningOptimizer, self.optimizers()).step()
        else:
            self.step_optimizer()
        learner.strategy.after_update(learner.model, step)

    def _check(self, losses: Tensor) -> Tensor:
        """Once per block, as reading a loss on every step would make a GPU wait."""
        if not (finite := losses.isfinite()).all():
            first = int(finite.int().argmin())
            raise DivergedError(
                f"The loss became {float(losses[first])} in task {self.task.index + 1} at step "
                f"{self.blocks.step - len(losses) + first + 1}. Lower optimizer.lr or the strategy's strength."
            )
        return losses.mean()


def _task_loss(logits: Tensor, targets: Tensor, weight: Tensor | None, per_sample: Tensor | None) -> Tensor:
    if per_sample is None:
        if weight is None:
            return cross_entropy(logits, targets)
        per_sample = cross_entropy(logits, targets, reduction="none")
    return per_sample.mean() if weight is None else (per_sample * weight).sum() / weight.sum().clamp(min=1e-12)
