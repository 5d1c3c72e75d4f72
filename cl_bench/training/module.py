"""The LightningModule. The training step is written here, once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import MASKED
from cl_bench.models.sharding import Shards, sharded, sharding
from cl_bench.scenarios import Batch
from cl_bench.seeding import derived_seed
from cl_bench.strategies import Step, Task
from cl_bench.strategies.step import merge_steps
from cl_bench.training.data_module import ContinualDataModule
from cl_bench.training.fit import Fit
from cl_bench.training.learner import Learner
from cl_bench.training.optimizers import DEFAULT_OPTIMIZER, OptimizerFactory
from cl_bench.training.randomness import globals_preserved, seed_globals
from cl_bench.training.selection import others_frozen
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainer_state import check_trainer, set_global_step


class ContinualModule(LightningModule):
    """Trains a learner through its tasks, with a call of `Trainer.fit` for each phase that `learn` yields.

    It logs `train_loss`, each term of it, and `task`; `val_loss` and `val_accuracy` on `train.validation`; and
    under `Trainer.test`, `test_loss` and `test_accuracy` for each task so far.
    """

    learner: Learner
    fit: Fit
    """The phase in training."""
    next_task: int | None = None
    """The one that `learn` must be given, if that is known."""
    is_watched: bool = True
    """False spares the cost of `self.log` when there is no logger or callback to read it."""

    def __init__(
        self,
        learner: Learner,
        optimizer: OptimizerFactory = DEFAULT_OPTIMIZER,
        train: TrainSettings | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.learner = learner
        self.model = learner.model
        self.optimizer_factory = optimizer
        self.settings = train or TrainSettings()
        self.seed = seed
        self._register_own_modules()
        self._accumulated: list[tuple[Step, Tensor]] = []
        self._shards: Shards | None = None

    def _register_own_modules(self) -> None:
        """So that Lightning moves them, and DDP averages their gradients."""
        self.strategy_modules = nn.ModuleList(self.model.companions)
        self.strategy_weights = nn.ParameterList(self.learner.own_modules.trainable().values())

    def forward(self, x: Tensor, task: int | None = None) -> Tensor:
        """The learner's scores for raw inputs."""
        return self.learner.scores(x, task)

    # A task

    def learn(self, data: ContinualDataModule, index: int) -> Iterator[Fit]:
        """Begin a task, yield each of its phases for the caller to fit, and end it."""
        learner = self.learner
        strategy = learner.strategy
        train = data.sequence.train
        if self.next_task not in (None, index):
            raise ConfigError(f"The next task is {self.next_task}, not {index}. Tasks are learned in order.")
        task = Task(index, train[index])
        with_past = replace(task, past=tuple(train[:index]))
        data.stage = index
        self._enter(index)
        own_weights = learner.own_modules.trainable()
        chosen = strategy.begin_task(self.model, with_past, task.train)
        if chosen is None:
            if index == len(train) - 1:
                raise ConfigError(f"{strategy.name} skipped the last stage, so the run has no result.")
            learner.skipped += 1
            self.next_task = index + 1
            return
        self.model.check_cache()
        for name, weight in learner.own_modules.trainable().items():
            if weight is not own_weights.get(name):  # The strategy has drawn it anew.
                learner.optimizer_state.pop(name, None)
        for number, phase in enumerate(strategy.phases(self.model, with_past, chosen)):
            if not phase.data:
                continue
            learner.own_modules.require_restorable()
            learner.own_modules.attach(learner.spec.device)
            self._register_own_modules()
            self.fit = data.fit = Fit(learner, task, phase, number, self.settings, self.seed, data.accumulate)
            steps_before = learner.steps
            with others_frozen(learner, self.fit.weights):
                yield self.fit
            # A resumed run loads a phase's end in place of fitting it.
            if not self.fit.finished and learner.steps == steps_before:
                raise ConfigError(f"The phase {phase.name} of task {index} was not fitted. Call Trainer.fit on each.")
            data.fit = None
            self.train()
        self._leave(task)

    def _enter(self, index: int) -> None:
        """A task's random streams depend on the seed alone, so an interrupted one makes the same choices again."""
        learner = self.learner
        self.to(learner.spec.device)
        self.model.stage = index
        learner.trained = {}
        learner.strategy.reseed(self.seed, index)
        seed_globals(derived_seed(self.seed, "globals", index), learner.spec.device)
        if learner.strategy.resets_optimizer or not self.settings.keep_optimizer:
            learner.optimizer_state = {}

    def _leave(self, task: Task) -> None:
        learner = self.learner
        trainable = learner.trainable()
        learner.optimizer_state = {name: one for name, one in learner.optimizer_state.items() if name in trainable}
        learner.skipped = 0
        self.next_task = task.index + 1
        self.model.zero_grad()
        with self.model.evaluating():
            learner.strategy.end_task(self.model, task)
        self.model.check_cache()
        learner.own_modules.require_restorable()

    # A step

    def compute_loss(self, fresh: Batch) -> tuple[Step, Tensor, dict[str, Tensor]]:
        """From rows of the stream to the step, its loss, and the terms that add up to that."""
        fit = self.fit
        spec = self.learner.spec
        batch = fit.strategy.prepare_batch(fresh)
        step = Step(
            task=fit.task,
            phase=fit.phase.name,
            index=fit.step,
            total=fit.total,
            first_pass=fit.number == 0 and fit.step < fit.order.steps_per_epoch,
            fresh=fresh,
            batch=batch,
            x=spec.augment(batch.x, fit.augment_rng),
            optimizer=fit.optimizer,
            log=fit.new_log(),
        )
        step.output = fit.strategy.forward(fit.learner.model, step)
        terms = fit.strategy.loss(fit.learner.model, step)
        if "sample_weight" in terms:
            step.batch = replace(step.batch, weight=terms.pop("sample_weight"))
        loss = task_loss = self._task_loss(step, terms.pop("task", None))
        for term in terms.values():
            loss = loss + term
        terms = {"task_loss": task_loss, **terms} if terms else {}
        if step.log is not None:
            step.log.update({name: value.detach() for name, value in {"loss": loss, **terms}.items()})
        return step, loss, terms

    def _task_loss(self, step: Step, per_sample: Tensor | None) -> Tensor:
        """The weighted mean of the objective's loss, or of what a strategy has put in its place."""
        weight = step.batch.weight
        if per_sample is None:
            logits, targets = step.output.for_loss(step.batch.y)
            if weight is None:
                return self.learner.spec.objective.loss(logits, targets)
            per_sample = self.learner.spec.objective.loss(logits, targets, reduction="none")
        return per_sample.mean() if weight is None else (per_sample * weight).sum() / weight.sum().clamp(min=1e-12)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        fit = self.fit
        self._shards = self._new_shards(fit.task.index, fit.number, fit.step, len(self._accumulated))
        with sharding(self._shards):
            step, loss, terms = self.compute_loss(batch)
        if self._shards is not None and step.log is not None:
            self._shards.common = {**terms, "loss": loss}
        if self.is_watched:
            self._log_training(len(batch), loss, terms)
        if fit.order.accumulate > 1:
            # Lightning gives each batch an equal share of the step, which an epoch's last rows should not have.
            loss = loss * (fit.order.accumulate * len(batch) / fit.order.rows_in_step(fit.step))
        self._accumulated.append((step, loss.detach()))
        return loss

    def on_before_backward(self, loss: Tensor) -> None:
        if self._shards is not None:
            self._shards.reducing = True

    def on_after_backward(self) -> None:
        if self._shards is not None:
            self._shards.reducing = False
            self._shards.require_agreement(self.learner.strategy.name)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """By now the gradients are summed over the batches, averaged over the devices, and unscaled."""
        self._step = merge_steps([step for step, _ in self._accumulated])
        self.fit.strategy.before_update(self.model, self._step)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        fit = self.fit
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        scale = None if scaler is None else scaler.get_scale()
        super().optimizer_step(*args, **kwargs)
        if scaler is not None and scaler.get_scale() < scale:
            # The step overflowed and was skipped, and strategies must not accumulate its gradients.
            fit.optimizer.zero_grad(set_to_none=False)
        fit.strategy.after_update(self.model, self._step)
        losses = [loss for _, loss in self._accumulated]
        loss = losses[0] if fit.order.accumulate == 1 else torch.stack(losses).sum() / fit.order.accumulate
        if self._step.log is not None:
            self._step.log["loss"] = loss
        fit.count_step(loss)
        self._accumulated = []
        del self._step

    def _log_training(self, rows: int, loss: Tensor, terms: dict[str, Tensor]) -> None:
        self.log("train_loss", loss, prog_bar=True, batch_size=rows)
        self.log("train_loss_epoch", loss, on_step=False, on_epoch=True, batch_size=rows, sync_dist=True)
        if self.trainer.loggers:
            named = {f"train_{name}": term for name, term in terms.items() if name not in ("loss", "loss_epoch")}
            self.log_dict({**named, "task": self.fit.task.index + 1.0}, batch_size=rows)

    # A fit

    def configure_optimizers(self) -> Any:
        fit = self.fit
        fit.start_optimizer(self.optimizer_factory)
        # A fused optimiser would unscale inside its step, after the strategies and the clipping have read them.
        fit.optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]
        fit.start_scheduler()
        if fit.scheduler is None:
            return fit.optimizer
        return {"optimizer": fit.optimizer, "lr_scheduler": {"scheduler": fit.scheduler, "interval": "step"}}

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer, self.learner)

    def cpu(self) -> Self:
        """A Trainer calls this as it ends. The model stays, as a move would replace tensors that strategies hold."""
        is_teardown = self._trainer is not None and self.trainer.state.status == "running"
        return self if is_teardown else super().cpu()

    def on_fit_start(self) -> None:
        if self.automatic_optimization:
            set_global_step(self.trainer, self.learner.steps + self.fit.step)

    def on_train_start(self) -> None:
        self.train()
        self._accumulated = []

    def on_train_epoch_end(self) -> None:
        self.fit.check_losses()
        epoch_loss = self.trainer.callback_metrics.get("train_loss_epoch")
        if epoch_loss is not None:  # What a callback reads as `train_loss` when an epoch ends.
            self.log("train_loss", epoch_loss, logger=False, sync_dist=True)

    def on_train_end(self) -> None:
        self.fit.finish()

    # Several devices

    def _new_shards(self, *position: int) -> Shards | None:
        if self.trainer.world_size == 1:
            return None
        return Shards(self.global_rank, self.trainer.world_size, derived_seed(self.seed, "shards", *position) // 2)

    # Evaluation

    def on_validation_model_zero_grad(self) -> None:
        """The last step's gradients stay, as they tell which weights have trained."""

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        strategy = self.learner.strategy
        # Means of exemplars and routers are for finished tasks. Within one, it is the model that is trained.
        by_model = not strategy.scores_are_logits or "isolates" in strategy.roles
        self._log_evaluation("val", batch, self.model if by_model else self.learner.all_scores)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._log_evaluation("test", batch, self.learner.all_scores, suffix=f"/task_{dataloader_idx + 1}")

    def _log_evaluation(self, prefix: str, batch: Batch, score: Any, suffix: str = "") -> None:
        objective = self.learner.spec.objective
        offered = self.learner.offered(batch.only_task)
        with globals_preserved(self.learner.spec.device), sharding(self._new_shards()):
            scores = sharded(score, batch.x, batch.only_task)
        predictions = objective.predict(scores[:, offered], offered.nonzero().flatten())
        values: dict[str, Tensor | float] = {
            "loss": objective.loss(scores.masked_fill(~offered, MASKED).clamp(min=MASKED).float(), batch.y),
            objective.score_name: objective.score(predictions.numpy(force=True), batch.y.numpy(force=True)),
        }
        named = {f"{prefix}_{name}{suffix}": value for name, value in values.items()}
        self.log_dict(named, prog_bar=True, batch_size=len(batch), sync_dist=True, add_dataloader_idx=False)

    # Lightning's checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["cl_bench"] = {"stage": self.learner.stage, "strategy": self.learner.strategy.state_dict()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.model.stage = checkpoint["cl_bench"]["stage"]
        self.learner.strategy.load_state_dict(checkpoint["cl_bench"]["strategy"], self.model)
