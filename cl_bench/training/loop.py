"""The task loop: train on a task, evaluate, save, and go on."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cl_bench.metrics import History, Metric, Stage
from cl_bench.metrics.progress import Listener, Progress
from cl_bench.models.sharding import sharding
from cl_bench.plain import plain
from cl_bench.scenarios import TaskSequence
from cl_bench.seeding import derived_seed
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.data_module import ContinualDataModule
from cl_bench.training.evaluation import Evaluator, Predictions
from cl_bench.training.fit import Fit
from cl_bench.training.learner import Learner
from cl_bench.training.module import ContinualModule
from cl_bench.training.optimizers import OptimizerFactory
from cl_bench.training.overheads import threads, threads_for_steps
from cl_bench.training.randomness import global_state, globals_preserved, set_global_state
from cl_bench.training.ranks import Ranks
from cl_bench.training.settings import TrainSettings
from cl_bench.training.signals import StopSignals
from cl_bench.training.supervisor import StoppedError, Supervisor
from cl_bench.training.trainers import RunTrainer


class TaskLoop:
    """Takes a learner through a sequence of tasks, and keeps the history. Every process of a run has one."""

    learner: Learner
    module: ContinualModule
    data: ContinualDataModule
    trainer: RunTrainer
    ranks: Ranks
    evaluator: Evaluator
    metrics: Mapping[str, Metric]
    history: History
    checkpoints: Checkpoints
    listener: Listener
    signals: StopSignals

    def __init__(
        self,
        sequence: TaskSequence,
        learner: Learner,
        optimizer: OptimizerFactory,
        settings: TrainSettings,
        trainer: RunTrainer,
        metrics: Mapping[str, Metric],
        seed: int,
        folder: Path,
    ) -> None:
        spec = sequence.spec
        batch_size = settings.eval_batch_size or learner.model.rows_per_pass
        self.sequence = sequence
        self.learner = learner
        self.settings = settings
        self.seed = seed
        self.trainer = trainer
        self.trainer.folder = str(folder)
        self.ranks = trainer.ranks
        self.module = trainer.new_module(learner, optimizer, settings, seed)
        self.data = ContinualDataModule(sequence, batch_size, trainer.accumulate)
        self.evaluator = Evaluator(learner, sequence.test, batch_size, trainer.precision.forward_context)
        self.metrics = metrics if self.ranks.is_first else {}
        self.groups = [test.group.numpy(force=True) for test in sequence.test]
        self.history = History(
            setting=spec.setting,
            group_names=list(spec.group_names),
            binary_groups=spec.own_groups and sequence.positive_class is not None,
            test_sizes=[len(test) for test in sequence.test],
        )
        self.checkpoints = Checkpoints(folder)
        self.listener = Listener()
        self.signals = StopSignals()
        self._interrupted: dict[str, Any] | None = None
        self._resumes_stage: int | None = None
        self._clock = 0.0

    def run(self, listener: Listener) -> None:
        self.listener = listener
        spec = self.sequence.spec
        with self.signals.installed():
            self._share_learner()
            if self.history.untrained is None and spec.setting != "class":
                self.history.untrained = self._evaluate(spec.n_tasks)[1]
            if self.history.steps:
                listener.on_stage(self.history)
            for stage in range(len(self.history.steps), spec.n_tasks):
                wanted = any(metric.needs_weights_before for metric in self.metrics.values())
                weights_before = copy.deepcopy(self.learner.model.state_dict()) if wanted else {}
                with self._training_clock(), sharding(self.ranks.shards(derived_seed(self.seed, "task", stage))):
                    self._train(stage)
                self._share_learner()
                self._measure(stage, weights_before)
                listener.on_stage(self.history)
                self._save(self.checkpoints.boundary)

    # Training

    def _train(self, stage: int) -> None:
        learner = self.learner
        for fit in self.module.learn(self.data, stage):
            if not self._resume(fit):
                self._fit(fit)
        self.history.steps.append(learner.steps - sum(self.history.steps))
        self.history.trained_parameters.append(sum(learner.trained.values()))

    def _fit(self, fit: Fit) -> None:
        count = threads_for_steps(self.learner.model, fit.order.batch_size)
        with self.signals.deferred(), threads(count), sharding(None), suppress(StoppedError):
            self.trainer.fit(self.module, self.data, Supervisor(self, fit))
        self.signals.raise_if_received()
        self.note_steps(fit, ended=True)
        self.listener.on_steps(self.history, self.progress(fit, None))
        if self.learner.strategy.hooks["phases"]:
            # What the strategy does next may depend on the weights as this phase leaves them.
            self.module.to(self.learner.spec.device)
            self._save(self.checkpoints.after_phase(fit.number), globals=global_state(self.learner.spec.device))

    def note_steps(self, fit: Fit, ended: bool = False) -> None:
        """Move the values of the fit's logged steps into the history."""
        first_step = self.learner.steps - fit.step * ended
        place = {"task": fit.task.index + 1, **({"phase": fit.number + 1} if fit.number else {})}
        self.history.losses += [{"step": first_step + n, **place, **log} for n, log in fit.take_logs().items()]

    def progress(self, fit: Fit, loss: float | None) -> Progress:
        return Progress(
            task=fit.task.index,
            phase=fit.number,
            phase_name=fit.phase.name if self.learner.strategy.hooks["phases"] else None,
            step=fit.step,
            steps=fit.total,
            epoch=max(fit.step - 1, 0) // fit.order.steps_per_epoch,
            epochs=fit.epochs,
            loss=loss,
        )

    @contextmanager
    def _training_clock(self) -> Iterator[None]:
        self._clock = time.perf_counter() - self.history.eval_seconds - self.history.train_seconds
        yield
        self._read_clock()

    def _read_clock(self) -> None:
        self.history.train_seconds = time.perf_counter() - self._clock - self.history.eval_seconds

    def _share_learner(self) -> None:
        """GPUs may round differently, which must not grow into another choice of exemplars, say."""
        if self.ranks.size > 1:
            state = self.ranks.state_from_first(self.learner.state_dict(), self.learner.spec.device)
            if state is not None and not self.ranks.is_first:
                self.learner.load_state_dict(state)

    # Evaluation

    def _evaluate(self, n_tasks: int) -> tuple[list[Any], list[float]]:
        started = time.perf_counter()
        with sharding(self.ranks.shards(self.seed)):
            predictions = self.evaluator.predict(range(n_tasks))
        scores = self.evaluator.score(predictions)
        self.history.eval_seconds += time.perf_counter() - started
        return predictions, scores

    def evaluate_within(self, fit: Fit) -> None:
        self.module.share_buffers()
        scores = self._evaluate(fit.task.index + 1)[1]
        self.history.evaluations.append({"step": self.learner.steps + fit.step, "accuracies": scores})

    def _measure(self, stage: int, weights_before: dict[str, Any]) -> None:
        learner = self.learner
        history = self.history
        measured = dict.fromkeys(self.metrics)
        scores: list[float] = []
        if not learner.skipped:
            predictions, scores = self._evaluate(self.evaluator.tasks_to_score())
            if self.settings.eval_every:
                history.evaluations.append({"step": learner.steps, "accuracies": scores[: stage + 1]})
            state = Stage(
                index=stage,
                targets=self.evaluator.targets,
                predictions=Predictions(self.evaluator, predictions),
                groups=self.groups,
                model=learner.model,
                strategy=learner.strategy,
                sequence=self.sequence,
                scores=learner.scores,
                weights_before=weights_before,
            )
            with learner.model.evaluating(), globals_preserved(learner.spec.device):
                for name, metric in self.metrics.items():
                    measured[name] = plain(metric.measure(replace(state, earlier=history.measurements.get(name, []))))
        history.accuracies.append([*scores, *[None] * (learner.spec.n_tasks - len(scores))])
        for name, measurement in measured.items():
            history.measurements.setdefault(name, []).append(measurement)

    # Checkpoints

    @property
    def _scaler(self) -> Any:
        return getattr(self.trainer.trainer.precision_plugin, "scaler", None)

    def _save(self, path: Path, **extra: Any) -> None:
        if not self.ranks.is_first:
            return
        if path != self.checkpoints.boundary:
            self._read_clock()
        state = {
            "learner": self.learner.state_dict(),
            "history": vars(self.history),
            "spec": self.sequence.spec.plain(),
        }
        if self._scaler is not None:
            state["scaler"] = self._scaler.state_dict()
        self.checkpoints.save(path, state | extra)

    def save_within(self, fit: Fit) -> None:
        self._save(self.checkpoints.within, fit=fit.state_dict(), globals=global_state(self.learner.spec.device))

    def _load(self, path: Path) -> dict[str, Any] | None:
        device = self.learner.spec.device
        return self.ranks.state_from_first(self.checkpoints.load(path, device) if self.ranks.is_first else None, device)

    def _restore_history(self, state: dict[str, Any]) -> None:
        vars(self.history).update(state["history"])
        if self._scaler is not None and "scaler" in state:
            self._scaler.load_state_dict(state["scaler"])

    def restore(self) -> None:
        """Go back to the last boundary. The task after it begins again, and `_resume` then finds its place."""
        boundary = self._load(self.checkpoints.boundary)
        if boundary is not None:
            self.learner.load_state_dict(boundary["learner"])
            self._restore_history(boundary)
        self._resumes_stage = len(self.history.steps)
        self._interrupted = self._load(self.checkpoints.within)

    def _resume(self, fit: Fit) -> bool:
        """Bring the learner to where a checkpoint left this phase, if one did. Returns whether that was its end."""
        if fit.task.index != self._resumes_stage:
            return False
        ended = self._load(self.checkpoints.after_phase(fit.number))
        state = ended or self._interrupted
        if state is None or state["learner"]["stage"] != fit.task.index:
            return False
        if ended is None:
            if state["fit"]["phase"] != fit.number:
                return False
            fit.load_state_dict(state["fit"])
            self._interrupted = None
        self.learner.load_state_dict(state["learner"])
        self._restore_history(state)
        self._clock = time.perf_counter() - self.history.eval_seconds - self.history.train_seconds
        set_global_state(state["globals"], self.learner.spec.device)
        return ended is not None
