"""Makes a run's parts ready to train: builds the tasks and the learner, and chooses the defaults."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from cl_bench.description import Origin
from cl_bench.errors import ConfigError
from cl_bench.metrics import Metric
from cl_bench.results.settings import RunSettings
from cl_bench.scenarios import Scenario, TaskSequence
from cl_bench.strategies.checks import require_needs
from cl_bench.strategies.composite import Composite, Strategies
from cl_bench.training.backbone import Backbone, new_backbone
from cl_bench.training.defaults import Situation, option_defaults, set_attributes, training_defaults, with_values
from cl_bench.training.learner import Learner
from cl_bench.training.optimizers import OptimizerFactory, override_options
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings

Observer = Callable[[Composite, nn.Module, torch.optim.Optimizer], None]
"""Sees the strategy, the backbone and a trial optimiser as they were made, before the run changes them."""


@dataclass(frozen=True)
class Parts:
    """What a run was given. Nothing changes them."""

    scenario: Scenario
    strategy: Strategies
    model: Backbone
    optimizer: OptimizerFactory
    train: TrainSettings
    settings: RunSettings
    device: torch.device
    n_devices: int = 1
    trainer: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)
    origin: Origin = field(default_factory=Origin)


@dataclass(frozen=True)
class Assembly:
    """A run before its first step."""

    sequence: TaskSequence
    learner: Learner
    train: TrainSettings
    defaults: dict[str, Any]
    """The values that the run chose, by config key."""


def assemble(parts: Parts, kept: dict[str, Any] | None = None, observer: Observer | None = None) -> Assembly:
    """`kept` holds values, by config key, that take the place of today's defaults."""
    kept = kept or {}
    seed = parts.settings.seed
    device = parts.device
    if not isinstance(parts.scenario, Scenario):
        raise ConfigError(f"The scenario must be an instance of cl_bench.scenarios.Scenario, not {parts.scenario!r}.")
    scenario = copy.copy(parts.scenario)
    set_attributes(scenario, "scenario", kept)
    train = _cut_short(scenario, parts.train, int(parts.trainer.get("fast_dev_run") or 0))
    strategy = Composite(copy.deepcopy(parts.strategy))
    # A plugin's own `build` may know nothing of validation.
    held_out = {"validation": train.validation} if train.validation else {}
    sequence = scenario.build(seed, device, train.batch_size, **held_out)
    require_needs(strategy.members, sequence.spec, scenario.name, parts.n_devices)
    optimizer = _trial_optimizer(parts.optimizer, device)
    override_options(copy.deepcopy(optimizer), train.optimizer_options(0))
    with globals_preserved(device):
        backbone = new_backbone(parts.model, seed, device)
        if observer is not None:
            with globals_preserved(device):
                observer(strategy, backbone, optimizer)
        defaults = training_defaults(strategy, sequence.spec, parts.train)
        defaults |= option_defaults(strategy, sequence.spec, Situation.of(scenario, backbone, optimizer))
        defaults |= kept
        for name, member in strategy.members.items():
            set_attributes(member, f"strategy.{name}", defaults)
        set_attributes(backbone, "model", kept)
        train = _cut_short(scenario, with_values(parts.train, defaults), int(parts.trainer.get("fast_dev_run") or 0))
        learner = Learner(backbone, strategy, sequence.spec, train, seed)
    strategy.state_dict()  # Its errors would otherwise wait for the first checkpoint.
    return Assembly(sequence, learner, train, defaults)


def _cut_short(scenario: Scenario, train: TrainSettings, batches: int) -> TrainSettings:
    """Lightning's `fast_dev_run`: that many batches of each task's training and test data."""
    if not batches:
        return train
    rows = batches * train.batch_size
    scenario.samples_per_task = min(scenario.samples_per_task or rows, rows)
    scenario.test_samples_per_task = min(scenario.test_samples_per_task or rows, rows)
    return train.model_copy(update={"steps": batches, "epochs": None, "min_steps": None, "first": None})


def _trial_optimizer(optimizer: OptimizerFactory, device: torch.device) -> torch.optim.Optimizer:
    """One that shows its kind, and meets now the errors that would otherwise wait for the first step."""
    if not callable(optimizer):
        raise ConfigError(
            f"The optimizer must make one from weights, as partial(torch.optim.SGD, lr=0.1) does, not be {optimizer!r}."
        )
    try:
        return optimizer([torch.nn.Parameter(torch.zeros(1, 1, device=device))])
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"optimizer: {error}") from error
