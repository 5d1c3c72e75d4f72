"""The conformance check that every built-in strategy passes, for use on your own."""

import copy
import functools
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import nn

from cl_bench.api import DEFAULT_OPTIMIZER
from cl_bench.data import Dataset, Split, mnist_5k
from cl_bench.errors import ConfigError
from cl_bench.metrics import History
from cl_bench.options import Setting
from cl_bench.scenarios import Batch, ClassSplit
from cl_bench.strategies import Strategy
from cl_bench.strategies.composite import Composite
from cl_bench.strategies.state import tensors_in
from cl_bench.training.backbone import new_backbone
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.defaults import training_defaults, with_values
from cl_bench.training.learner import Learner
from cl_bench.training.loop import TaskLoop
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainers import Trainers

__all__ = ["check_strategy"]


def check_strategy(
    strategy: Strategy | Callable[[], Strategy], settings: Sequence[Setting] | None = None, max_bytes: int | None = None
) -> None:
    """Train the strategy on three small tasks of real digits, and raise AssertionError unless:

    - the same seed gives the same weights;
    - a run that stops between tasks or within one, and goes on in a fresh object, ends as an unbroken one;
    - the data, the batches and the inputs to `predict` are left unchanged;
    - extra evaluation changes nothing, and no prediction depends on the rest of its batch;
    - it stores no more samples than its `capacity` option allows, reports all that it holds, and stays
      within `max_bytes` if that is given.

    `strategy` is an instance, or a class or function that makes one. By default, every setting that it
    supports is checked.
    """
    make = (lambda: copy.deepcopy(strategy)) if isinstance(strategy, Strategy) else strategy
    supported = ("task",) if "task_identity" in make().needs else get_args(Setting)
    for setting in settings or supported:
        with tempfile.TemporaryDirectory() as folder, globals_preserved(torch.device("cpu")):
            try:
                _check_setting(_Trials(make, setting, Path(folder)), max_bytes)
            except (AssertionError, ConfigError) as error:
                raise AssertionError(f"{make().name}, in the {setting} setting: {error}") from error


def _check_setting(trials: "_Trials", max_bytes: int | None) -> None:
    unbroken = trials.run()
    _require(_same(unbroken, trials.run()), "the same seed gave other weights. Draw random numbers from self.rng.")
    _require(_same(unbroken, trials.run(eval_every=3)), "extra evaluation changed the result. Keep predict pure.")
    for place, within in [("between tasks", False), ("within a task", True)]:
        _require(
            _same(unbroken, trials.resumed(within)),
            f"stopped {place} and loaded into a fresh object, it ended differently. Is all its state in attributes?",
        )
    _check_predictions(unbroken)
    _check_memory(unbroken, max_bytes)


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _same(first: TaskLoop, second: TaskLoop) -> bool:
    weights = zip(*(loop.learner.model.state_dict().values() for loop in (first, second)), strict=True)
    return first.history.accuracies == second.history.accuracies and all(torch.equal(*pair) for pair in weights)


def _check_predictions(loop: TaskLoop) -> None:
    learner = loop.learner
    x = torch.cat([test[:: len(test) // 4].load().x for test in loop.sequence.test])
    original = x.clone()
    with learner.model.evaluating(), torch.no_grad():
        together = learner.scores(x, 1)
        alone = torch.cat([learner.scores(row, 1) for row in x.split(1)])
    _require(torch.equal(x, original), "predict changed its input.")
    _require(torch.allclose(together, alone, rtol=1e-3, atol=1e-3), "a prediction depends on the rest of its batch.")


def _check_memory(loop: TaskLoop, max_bytes: int | None) -> None:
    strategy = loop.learner.strategy.members["checked"]
    held, reported = list(tensors_in(strategy.state_dict())), strategy.memory_bytes()
    shape = loop.sequence.spec.input_shape
    samples = sum(t.numel() // int(np.prod(shape)) for t in held if t.shape[-len(shape) :] == shape)
    capacity = strategy.options().get("capacity") or getattr(strategy, "capacity", None)
    _require(capacity is None or samples <= capacity, f"it stores {samples} samples, with a capacity of {capacity}.")
    if reported is not None:
        _require(reported >= sum(tensor.nbytes for tensor in held), "memory_bytes reports less than its state holds.")
        _require(
            max_bytes is None or reported <= max_bytes, f"it holds {reported} bytes, with a budget of {max_bytes}."
        )


@functools.cache
def _digits() -> Dataset:
    """At a quarter of the area, and with two groups."""
    digits = mnist_5k()
    train, test = (
        Split(s.x[:, :, ::2, ::2].contiguous(), s.y, np.arange(len(s)) % 2) for s in (digits.train, digits.test)
    )
    return replace(digits, train=train, test=test, groups=["even rows", "odd rows"])


def _model() -> nn.Module:
    """Small, with the layers that make evaluation differ from training."""
    convolution = [nn.Conv2d(1, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*convolution, nn.LazyLinear(24), nn.ReLU(), nn.Dropout(0.1))


class _BatchWatch(Strategy):
    """Goes first, and at the next step looks whether the stream's batch was written to."""

    transient = ("batch", "original")
    batch: Batch | None = None
    original: tuple[torch.Tensor, torch.Tensor]

    def prepare_batch(self, batch: Batch) -> Batch:
        if self.batch is not None:
            pairs = zip((self.batch.x, self.batch.tags), self.original, strict=True)
            _require(all(torch.equal(*pair) for pair in pairs), "it wrote to a batch. Return a new one instead.")
        self.batch, self.original = batch, (batch.x.clone(), batch.tags.clone())
        return batch


class _StoppedError(Exception):
    pass


@dataclass
class _Stopper:
    within: bool | None = None

    def on_steps(self, history: History, done: int, total: int) -> None:
        if self.within and history.steps and 2 <= done < total:
            raise _StoppedError

    def on_stage(self, history: History) -> None:
        # The last stage is reported before it is saved, so the checkpoint is that of the one before.
        if self.within is not None and len(history.steps) == 3:
            raise _StoppedError


@dataclass
class _Trials:
    make: Callable[[], Strategy]
    setting: Setting
    folder: Path

    def run(self, stopper: _Stopper | None = None, checkpoints: Checkpoints | None = None, **train: Any) -> TaskLoop:
        dataset, settings = copy.deepcopy(_digits()), TrainSettings(epochs=2, batch_size=64, **train)
        sequence = ClassSplit(dataset, [2, 2, 2], setting=self.setting, samples_per_task=200).build(
            batch_size=settings.batch_size
        )
        strategy = self.make()
        members = (
            {"checked": strategy} if "closed_form" in strategy.roles else {"watch": _BatchWatch(), "checked": strategy}
        )
        composite = Composite(members)
        settings = with_values(settings, training_defaults(composite, sequence.spec, settings))
        learner = Learner(new_backbone(_model, 0, sequence.spec.device), composite, sequence.spec, settings, seed=0)
        loop = TaskLoop(sequence, learner, DEFAULT_OPTIMIZER, settings, Trainers({"accelerator": "cpu"}), {}, seed=0)
        checkpoints = checkpoints or Checkpoints(Path(tempfile.mkdtemp(dir=self.folder)))
        loop.restore(checkpoints)
        tags = [task.tags.clone() for task in sequence.train]
        with suppress(_StoppedError):
            loop.run(checkpoints, stopper or _Stopper())
        untouched = all(torch.equal(task.tags, before) for task, before in zip(sequence.train, tags, strict=True))
        _require(untouched and torch.equal(dataset.train.x, _digits().train.x), "it wrote to the task's data.")
        return loop

    def resumed(self, within: bool) -> TaskLoop:
        checkpoints = Checkpoints(Path(tempfile.mkdtemp(dir=self.folder)))
        self.run(_Stopper(within), checkpoints, **({"checkpoint_seconds": 0, "eval_every": 3} if within else {}))
        return self.run(checkpoints=checkpoints)
