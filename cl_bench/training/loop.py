"""The task loop: train on a task, evaluate on all, save, and go on."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from torch.nn.modules.batchnorm import _BatchNorm

from cl_bench.errors import ConfigError
from cl_bench.metrics import History, Metric, Stage
from cl_bench.plain import plain
from cl_bench.scenarios import Samples, TaskSequence
from cl_bench.seeding import derived_seed, generator
from cl_bench.strategies import Task
from cl_bench.training.batches import Blocks
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.evaluation import predict_tasks
from cl_bench.training.learner import Learner, OptimizerFactory
from cl_bench.training.overheads import threads, threads_for_steps
from cl_bench.training.randomness import global_state, globals_preserved, seed_globals, set_global_state
from cl_bench.training.settings import TrainSettings
from cl_bench.training.signals import StopSignals
from cl_bench.training.task_module import TaskModule
from cl_bench.training.trainers import Trainers


class Listener(Protocol):
    def on_steps(self, history: History, done: int, total: int) -> None: ...

    def on_stage(self, history: History) -> None: ...


@dataclass
class TaskLoop:
    sequence: TaskSequence
    learner: Learner
    optimizer: OptimizerFactory
    settings: TrainSettings
    trainers: Trainers
    metrics: Mapping[str, Metric]
    seed: int

    def __post_init__(self) -> None:
        spec = self.sequence.spec
        binary_groups = spec.own_groups and self.sequence.positive_class is not None
        self.history = History(spec.setting, list(spec.group_names), binary_groups)
        self.targets = [test.y.cpu().numpy() for test in self.sequence.test]
        self.history.test_sizes = [len(targets) for targets in self.targets]
        self.groups = [test.group.cpu().numpy() for test in self.sequence.test]
        self.signals = StopSignals()
        self.interrupted_task: dict[str, Any] | None = None

    def restore(self, checkpoints: Checkpoints) -> None:
        device = self.sequence.spec.device
        if (boundary := checkpoints.load(checkpoints.boundary, device)) is not None:
            self.learner.load_state_dict(boundary["learner"])
            self._take_up(boundary)
        within = checkpoints.load(checkpoints.within, device)
        if within is not None and within["learner"]["stage"] == len(self.history.steps):
            self.interrupted_task = within
            self._take_up(within)

    def run(self, checkpoints: Checkpoints, listener: Listener) -> None:
        self.checkpoints, self.listener = checkpoints, listener
        spec, history = self.sequence.spec, self.history
        with self.signals.installed():
            if history.untrained is None and spec.setting != "class":
                history.untrained = self._evaluate(spec.n_tasks)[1]
            if history.steps:
                listener.on_stage(history)
            for stage in range(len(history.steps), spec.n_tasks):
                wanted = any(metric.needs_weights_before for metric in self.metrics.values())
                before = copy.deepcopy(self.learner.model.state_dict()) if wanted else {}
                with self._training_clock():
                    trained = self._train(stage)
                self._measure(stage, trained, before)
                listener.on_stage(history)
                checkpoints.save(checkpoints.boundary, self._state())

    def _state(self) -> dict[str, Any]:
        state = {
            "learner": self.learner.state_dict(),
            "history": vars(self.history),
            "spec": self.sequence.spec.plain(),
        }
        return state if self.trainers.scaler is None else {**state, "scaler": self.trainers.scaler.state_dict()}

    def _take_up(self, state: dict[str, Any]) -> None:
        self.history = replace(self.history, **state["history"])
        if self.trainers.scaler is not None and "scaler" in state:
            self.trainers.scaler.load_state_dict(state["scaler"])

    @contextmanager
    def _training_clock(self) -> Iterator[None]:
        self.clock = time.perf_counter() - self.history.eval_seconds - self.history.train_seconds
        yield
        self._read_clock()

    def _read_clock(self) -> None:
        self.history.train_seconds = time.perf_counter() - self.clock - self.history.eval_seconds

    def _train(self, stage: int) -> bool:
        """Returns False if the strategy skipped the stage."""
        learner, train = self.learner, self.sequence.train
        learner.enter(stage)
        learner.strategy.reseed(self.seed, stage)
        seed_globals(derived_seed(self.seed, "globals", stage), learner.spec.device)
        task = Task(stage, train[stage])
        # After an interruption too: from the boundary's state, it makes the same choices again.
        data = learner.strategy.begin_task(learner.model, Task(stage, task.train, tuple(train[:stage])), task.train)
        if data is None and stage == len(train) - 1:
            raise ConfigError(f"{learner.strategy.name} skipped the last stage, so the run has no result.")
        steps = self._fit(task, data) if data else 0
        weights = learner.model.trainable().values()
        self.history.trained_parameters.append(sum(weight.numel() for weight in weights if weight.grad is not None))
        self.history.steps.append(steps)
        learner.model.zero_grad()
        if data is not None:
            with learner.model.evaluating():
                learner.strategy.end_task(learner.model, task)
        return data is not None

    def _blocks(self, task: Task, data: Samples) -> Blocks:
        settings = self.settings
        in_order = not self.sequence.spec.boundaries and data is task.train
        batch_norm = any(isinstance(layer, _BatchNorm) for layer in self.learner.model.modules())
        blocks = Blocks(
            data, settings.batch_size, self.seed, task.index, shuffle=not in_order, lone_row_joins=batch_norm
        )
        blocks.pause_every = settings.eval_every
        # A stage that was skipped leaves its steps to the next.
        evaluated = [stage for stage, column in enumerate(self.history.accuracies) if column[0] is not None]
        stages = task.index - max(evaluated, default=-1)
        budget = blocks.steps_per_epoch * (settings.epochs or 1) if settings.steps is None else settings.steps * stages
        blocks.total_steps = max(budget, (settings.min_steps or 0) * stages)
        return blocks

    def _fit(self, task: Task, data: Samples) -> int:
        learner, history, device = self.learner, self.history, self.sequence.spec.device
        blocks = self._blocks(task, data)
        augment_rng = generator(self.seed, "augmentation", task.index)
        if (saved := self.interrupted_task) is not None:
            self.interrupted_task = None
            learner.load_state_dict(saved["learner"])
            blocks.step, augment_rng.bit_generator.state = saved["step"], saved["augmentation"]
            set_global_state(saved["globals"], device)
        elif learner.strategy.resets_optimizer or not self.settings.keep_optimizer:
            learner.optimizer_state = {}
        optimizer = learner.new_optimizer(self.optimizer)
        steps_before, saved_at = sum(history.steps), time.perf_counter()

        def after_block(logs: dict[int, dict[str, float]]) -> bool:
            nonlocal saved_at
            history.losses += [{"step": steps_before + n, "task": task.index + 1, **log} for n, log in logs.items()]
            if blocks.pause_every and blocks.step % blocks.pause_every == 0 and blocks.step < blocks.total_steps:
                self._note_evaluation(steps_before + blocks.step, self._evaluate(task.index + 1)[1])
            stopping = self.signals.received is not None
            due = stopping or time.perf_counter() - saved_at >= self.settings.checkpoint_seconds
            # Callbacks hold state that a checkpoint lacks, so with them a task starts over.
            if due and blocks.step < blocks.total_steps and not self.trainers.has_callbacks:
                learner.remember(optimizer)
                self._read_clock()
                place = {"step": blocks.step, "augmentation": augment_rng.bit_generator.state}
                self.checkpoints.save(
                    self.checkpoints.within, {**self._state(), **place, "globals": global_state(device)}
                )
                saved_at = time.perf_counter()
            self.listener.on_steps(history, blocks.step, blocks.total_steps)
            return stopping

        cosine = self.settings.schedule == "cosine"
        module = TaskModule(learner, task, blocks, optimizer, augment_rng, cosine, self.trainers, after_block)
        with self.signals.deferred(), threads(threads_for_steps(learner.model, self.settings.batch_size)):
            self.trainers.fit(module, blocks, blocks.epochs_left)
        self.signals.raise_if_received()
        learner.model.to(device)  # Lightning leaves it on the CPU.
        learner.remember(optimizer)
        return blocks.step

    def _evaluate(self, n_tasks: int) -> tuple[list[np.ndarray], list[float]]:
        started = time.perf_counter()
        with self.trainers.precision.forward_context():
            predictions = predict_tasks(self.learner, self.sequence.test[:n_tasks], self.settings.eval_batch_size)
        accuracies = [float((chosen == self.targets[task]).mean()) for task, chosen in enumerate(predictions)]
        self.history.eval_seconds += time.perf_counter() - started
        return predictions, accuracies

    def _note_evaluation(self, step: int, accuracies: list[float]) -> None:
        self.history.evaluations.append({"step": step, "accuracies": accuracies})

    def _measure(self, stage: int, trained: bool, weights_before: dict[str, Any]) -> None:
        learner, history, n_tasks = self.learner, self.history, self.sequence.spec.n_tasks
        measured = dict.fromkeys(self.metrics)
        history.accuracies.append([None] * n_tasks)
        if trained:
            predictions, accuracies = self._evaluate(n_tasks)
            history.accuracies[-1] = [*accuracies]
            if self.settings.eval_every:
                self._note_evaluation(sum(history.steps), accuracies[: stage + 1])
            state = Stage(
                stage,
                self.targets,
                predictions,
                self.groups,
                learner.model,
                learner.strategy,
                self.sequence,
                learner.scores,
                weights_before,
            )
            with learner.model.evaluating(), globals_preserved(learner.spec.device):
                for name, metric in self.metrics.items():
                    measured[name] = plain(metric.measure(replace(state, earlier=history.measurements.get(name, []))))
        for name, measurement in measured.items():
            history.measurements.setdefault(name, []).append(measurement)
