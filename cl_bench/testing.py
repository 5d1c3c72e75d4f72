"""The conformance check that every built-in strategy passes, for use on your own."""

import copy
import functools
import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from cl_bench.assembly import Parts, assemble
from cl_bench.data import Dataset, Split, mnist_5k
from cl_bench.errors import ConfigError
from cl_bench.metrics import History
from cl_bench.metrics.progress import Listener, Progress
from cl_bench.models.weights import tensor_fingerprint
from cl_bench.options import Setting
from cl_bench.results.settings import RunSettings
from cl_bench.scenarios import Batch, ClassSplit
from cl_bench.strategies import Strategy
from cl_bench.strategies.checks import settings_of
from cl_bench.strategies.composite import Composite, Strategies
from cl_bench.strategies.own_modules import walk
from cl_bench.strategies.state import part_like, tensors_in
from cl_bench.training.backbone import Backbone
from cl_bench.training.learner import Learner
from cl_bench.training.loop import TaskLoop
from cl_bench.training.optimizers import DEFAULT_OPTIMIZER
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainers import RunTrainer

__all__ = ["check_strategy"]

_CPU = torch.device("cpu")
_WATCH = "batch watch"


def check_strategy(
    strategy: Strategies | Callable[[], Strategies],
    settings: Sequence[Setting] | None = None,
    max_bytes: int | None = None,
    model: Backbone | None = None,
    dataset: Dataset | None = None,
) -> None:
    """Train the strategy on three small tasks, and raise AssertionError unless:

    - the same seed gives the same weights;
    - a run that stops between tasks or within any phase, and goes on in a fresh object, ends as an unbroken one;
    - every module of its own that gets a gradient is trained;
    - the data, the batches and the inputs to `predict` are left unchanged;
    - extra evaluation changes nothing, and no prediction depends on the rest of its batch;
    - it stores no more samples than its `capacity` option allows, reports all that it holds, and stays
      within `max_bytes` if that is given.

    `strategy` is an instance, a class or function that makes one, or a list of those to check together. By
    default every setting that it declares is checked, with a small network that has BatchNorm and dropout.
    A `model` of your own gets 28x28 digits, or else `dataset`, which needs six classes.
    """
    make = functools.partial(_made, strategy)
    composite = Composite(make())
    data = dataset or _digits(stride=2 if model is None else 1)
    for setting in settings or _declared_settings(composite):
        with tempfile.TemporaryDirectory() as folder, globals_preserved(_CPU):
            try:
                _check_setting(_Trials(make, model or _model, data, setting, Path(folder)), max_bytes)
            except (AssertionError, ConfigError) as error:
                raise AssertionError(f"{composite.name}, in the {setting} setting: {error}") from error


def _made(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return [_made(one) for one in given]
    if isinstance(given, dict):
        return {name: _made(one) for name, one in given.items()}
    return copy.deepcopy(given) if isinstance(given, Strategy) or not callable(given) else given()


def _declared_settings(strategy: Composite) -> list[Any]:
    settings = ["task"] if "task_identity" in strategy.needs else Strategy.settings
    shared = [one for one in settings if all(one in settings_of(member) for member in strategy.members.values())]
    _require(shared, f"{strategy.name} has no setting in which it can run.")
    return shared


def _check_setting(trials: "_Trials", max_bytes: int | None) -> None:
    witness = _Stopper()
    unbroken = trials.run(witness)
    _check_all_train(unbroken.learner)
    _require(_same(unbroken, trials.run()), "the same seed gave other weights. Draw random numbers from self.rng.")
    _require(_same(unbroken, trials.run(eval_every=3)), "extra evaluation changed the result. Keep predict pure.")
    # The first task is left out, as there is little state to lose in it.
    later = [place for place in witness.fits if place[0] > 0]
    stops = {"between tasks": _Stopper(between_tasks=True)}
    for task, phase in (place for place in later if place[0] == later[0][0]):
        stops[f"within phase {phase + 1} of a task" if phase else "within a task"] = _Stopper(within=(task, phase))
    for place, stopper in stops.items():
        _require(
            _same(unbroken, trials.resumed(stopper)),
            f"stopped {place} and loaded into a fresh object, it ended differently. Is all its state in attributes?",
        )
    _check_predictions(unbroken)
    _check_memory(unbroken, max_bytes)


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _same(first: TaskLoop, second: TaskLoop) -> bool:
    def weights(loop: TaskLoop) -> str:
        return tensor_fingerprint(loop.learner.model.state_dict() | loop.learner.own_modules.trainable())

    return first.history.accuracies == second.history.accuracies and weights(first) == weights(second)


def _check_all_train(learner: Learner) -> None:
    """The runner clears the gradients of all that it trains, so one that is left belongs to a weight that it skips."""
    for name, member in learner.strategy.members.items():
        found = dict(walk(member, name, transient=True))
        optimizers = [part for part in found.values() if isinstance(part, torch.optim.Optimizer)]
        stepped = {weight for one in optimizers for group in one.param_groups for weight in group["params"]}
        stepped.update(learner.model.parameters())
        for path, part in found.items():
            if isinstance(part, nn.Module):
                original = part_like(learner.model, part.state_dict())
                is_teacher = original is not None and repr(original) == repr(part) and any(part.children())
                weights = [] if is_teacher else list(part.parameters())
            else:
                weights = [part] if isinstance(part, nn.Parameter) else []
            _require(
                all(weight.grad is None or weight in stepped for weight in weights),
                f"{path} gets gradients and is never trained. Make it in setup, and leave it out of `transient`; "
                "or, if it is to stay fixed, call requires_grad_(False).",
            )


def _check_predictions(loop: TaskLoop) -> None:
    learner = loop.learner
    x = torch.cat([test[:: max(len(test) // 4, 1)].load().x for test in loop.sequence.test])
    original = x.clone()
    with learner.model.evaluating(), torch.no_grad():
        together = learner.scores(x, 1)
        alone = torch.cat([learner.scores(row, 1) for row in x.split(1)])
    _require(torch.equal(x, original), "predict changed its input.")
    _require(torch.allclose(together, alone, rtol=1e-3, atol=1e-3), "a prediction depends on the rest of its batch.")


def _check_memory(loop: TaskLoop, max_bytes: int | None) -> None:
    shape = loop.sequence.spec.input_shape
    total = 0
    for strategy in loop.learner.strategy.members.values():
        held = list(tensors_in(strategy.state_dict()))
        samples = sum(one.numel() // math.prod(shape) for one in held if one.shape[-len(shape) :] == shape)
        capacity = strategy.options().get("capacity") or getattr(strategy, "capacity", None)
        _require(
            capacity is None or samples <= capacity, f"it stores {samples} samples, with a capacity of {capacity}."
        )
        reported = strategy.memory_bytes()
        if reported is not None:
            _require(reported >= sum(one.nbytes for one in held), "memory_bytes reports less than its state holds.")
            total += reported
    _require(max_bytes is None or total <= max_bytes, f"it holds {total} bytes, with a budget of {max_bytes}.")


@functools.cache
def _digits(stride: int) -> Dataset:
    """Every `stride`-th pixel, and two groups."""
    digits = mnist_5k()
    train, test = (
        Split(split.x[:, :, ::stride, ::stride].contiguous(), split.y, np.arange(len(split)) % 2)
        for split in (digits.train, digits.test)
    )
    return replace(digits, train=train, test=test, groups=["even rows", "odd rows"])


def _model() -> nn.Module:
    """Small, with the layers that make evaluation differ from training."""
    convolution = [nn.Conv2d(1, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*convolution, nn.LazyLinear(24), nn.ReLU(), nn.Dropout(0.1))


class _BatchWatch(Strategy):
    """Goes first, and at the next step looks whether the stream's batch was written to."""

    roles = frozenset({"reweights"})  # The one role that goes with a closed form too.
    transient = ("batch", "original")
    batch: Batch | None = None
    original: tuple[torch.Tensor, torch.Tensor]

    def prepare_batch(self, batch: Batch) -> Batch:
        if self.batch is not None:
            pairs = zip((self.batch.x, self.batch.tags), self.original, strict=True)
            _require(all(torch.equal(*pair) for pair in pairs), "it wrote to a batch. Return a new one instead.")
        self.batch = batch
        self.original = batch.x.clone(), batch.tags.clone()
        return batch


class _StoppedError(Exception):
    pass


@dataclass
class _Stopper(Listener):
    between_tasks: bool = False
    within: tuple[int, int] | None = None
    """A task and a phase."""
    fits: dict[tuple[int, int], None] = field(default_factory=dict)
    """Those that it has seen, in order."""

    def on_steps(self, history: History, progress: Progress) -> None:
        self.fits[progress.task, progress.phase] = None
        if self.within == (progress.task, progress.phase) and progress.step >= min(2, progress.steps):
            raise _StoppedError

    def on_stage(self, history: History) -> None:
        # The last stage is reported before it is saved, so the checkpoint is that of the one before.
        if self.between_tasks and len(history.steps) == 3:
            raise _StoppedError


@dataclass
class _Trials:
    make: Callable[[], Strategies]
    model: Backbone
    dataset: Dataset
    setting: Setting
    folder: Path

    def run(self, listener: Listener | None = None, folder: Path | None = None, **train: Any) -> TaskLoop:
        scenario = ClassSplit(copy.deepcopy(self.dataset), [2, 2, 2], setting=self.setting, samples_per_task=200)
        members = {_WATCH: _BatchWatch(), **Composite(self.make()).members}
        settings = TrainSettings(epochs=2, batch_size=64, **train)
        ready = assemble(Parts(scenario, members, self.model, DEFAULT_OPTIMIZER, settings, RunSettings(), _CPU))
        trainer = RunTrainer({"accelerator": "cpu"}, settings)
        folder = folder or Path(tempfile.mkdtemp(dir=self.folder))
        loop = TaskLoop(ready.sequence, ready.learner, DEFAULT_OPTIMIZER, ready.train, trainer, {}, 0, folder)
        loop.restore()
        before = _data_fingerprint(loop)
        with suppress(_StoppedError):
            loop.run(listener or Listener())
        _require(_data_fingerprint(loop) == before, "it wrote to the task's data.")
        return loop

    def resumed(self, stopper: _Stopper) -> TaskLoop:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        self.run(stopper, folder, **({"checkpoint_seconds": 0, "eval_every": 3} if stopper.within else {}))
        return self.run(folder=folder)


def _data_fingerprint(loop: TaskLoop) -> list[str]:
    return [tensor_fingerprint({"x": task.load().x, "tags": task.tags}) for task in loop.sequence.train]
