"""`run`: wires a scenario, a strategy and a model into the training loop and the record."""

import copy
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cl_bench.description import describe
from cl_bench.errors import ConfigError
from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Metric
from cl_bench.models import MLP, Classifier
from cl_bench.results.provenance import environment
from cl_bench.results.record import FORMAT, Record, new_folder
from cl_bench.results.run_log import RunLog
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.results.task_record import TaskRecorder, task_rows
from cl_bench.results.views import choose_views
from cl_bench.scenarios import Scenario
from cl_bench.strategies import Strategy
from cl_bench.strategies.composite import Composite, Strategies
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.learner import Backbone, Learner, OptimizerFactory
from cl_bench.training.loop import TaskLoop
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainers import Trainers

DEFAULT_OPTIMIZER = partial(torch.optim.Adam, lr=1e-3, fused=True)


@dataclass(frozen=True)
class Origin:
    """What a caller that built the objects from a config knows about the run."""

    config: dict[str, Any] | None = None
    command: str | None = None
    started: float = field(default_factory=time.perf_counter)


@dataclass(frozen=True)
class Result:
    """A finished run: its record, its folder, and what it learned."""

    record: Record = field(repr=False)
    folder: Path
    learner: Learner = field(repr=False)

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.record["metrics"]

    @property
    def model(self) -> Classifier:
        return self.learner.model

    @property
    def strategies(self) -> dict[str, Strategy]:
        return self.learner.strategy.members

    def predict(self, x: Tensor, task: int | None = None) -> Tensor:
        """The chosen output for each input. The task setting needs the `task`, counted from 0."""
        spec = self.learner.spec
        if spec.setting == "task" and task not in range(spec.n_tasks):
            raise ConfigError(f"In the task setting, predict needs task=0..{spec.n_tasks - 1}, not {task}.")
        if tuple(x.shape[1:]) != spec.input_shape:
            raise ConfigError(f"predict takes inputs of shape (N, {str(spec.input_shape)[1:]}, not {tuple(x.shape)}.")
        with self.model.evaluating(), torch.no_grad():
            parts = x.split(self.model.rows_per_pass)
            return torch.cat([self.learner.scores(part.to(spec.device), task).argmax(1) for part in parts]).to(x.device)


def run(
    scenario: Scenario,
    strategy: Strategies,
    model: Backbone = MLP,
    *,
    optimizer: OptimizerFactory = DEFAULT_OPTIMIZER,
    train: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
    metrics: Sequence[Metric] | Mapping[str, Metric] | None = None,
    wandb: Mapping[str, Any] | None = None,
    origin: Origin | None = None,
    **settings: Any,
) -> Result:
    """Train through the scenario's tasks, and record the run in a new folder.

    The strategy and the model are copied, so they can be used again; the trained ones are in the result.
    `train`, `trainer` and `wandb` take the config keys of those names, and so do `seed`, `output_dir`,
    `figures` and `quiet`.
    """
    origin = origin or Origin()
    run_settings, train_settings = RunSettings.parse(settings), TrainSettings.parse(train)
    views = choose_views(run_settings, WandbSettings.parse(wandb))
    if not isinstance(scenario, Scenario):
        raise ConfigError(f"The scenario must be an instance of cl_bench.scenarios.Scenario, not {scenario!r}.")
    composite, named_metrics = Composite(copy.deepcopy(strategy)), _name_metrics(metrics)
    trainers = Trainers(trainer or {})
    sequence = scenario.build(run_settings.seed, trainers.device)
    sequence = replace(sequence, spec=replace(sequence.spec, batch_size=train_settings.batch_size))
    composite.check_needs(sequence.spec, scenario.name)

    with globals_preserved(trainers.device):
        learner = Learner(model, composite, sequence.spec, train_settings, run_settings.seed)
        _check_before_training(learner, optimizer)
        loop = TaskLoop(sequence, learner, optimizer, train_settings, trainers, named_metrics, run_settings.seed)
        objects = {"scenario": scenario, "strategy": composite.members, "model": model, "optimizer": optimizer}
        choices = {"train": train_settings.model_dump(), "trainer": trainer or {}, "metrics": named_metrics}
        record = {
            "format": FORMAT,
            "status": "running",
            "id": secrets.token_hex(8),
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "scenario": scenario.name,
            "setting": scenario.setting,
            "dataset": scenario.dataset.name,
            "strategy": composite.name,
            "seed": run_settings.seed,
            "evaluated_on": sequence.evaluated_on,
            "config": describe(origin.config or {**objects, **choices, **run_settings.model_dump()}),
            "environment": environment(
                origin.command,
                device=_device_name(trainers.device),
                threads=torch.get_num_threads(),
                data_fingerprint=scenario.dataset.fingerprint,
            ),
            "tasks": task_rows(sequence, steps=[]),
            "accuracy_matrix": [],
            "metrics": {},
            "seconds": {},
        }
        folder = new_folder(run_settings.output_dir.expanduser(), record)
        trainers.folder = str(folder)
        with RunLog(folder, record, views, origin.started) as log:
            loop.run(Checkpoints(folder), TaskRecorder(log, sequence, named_metrics))
    return Result(record, folder, learner)


def _name_metrics(metrics: Sequence[Metric] | Mapping[str, Metric] | None) -> dict[str, Metric]:
    if metrics is None:
        metrics = [Accuracy(), Forgetting(), Fairness(), Cost()]
    for metric in metrics.values() if isinstance(metrics, Mapping) else metrics:
        if not isinstance(metric, Metric):
            raise ConfigError(f"A metric must be an instance of cl_bench.Metric, not {metric!r}.")
    named = dict(metrics) if isinstance(metrics, Mapping) else {metric.name: metric for metric in metrics}
    if len(named) < len(metrics):
        raise ConfigError("A metric is given twice. Pass a dict to name each one.")
    return named


def _check_before_training(learner: Learner, optimizer: OptimizerFactory) -> None:
    """Meet now the errors that would otherwise wait for the first step or the first checkpoint."""
    learner.strategy.state_dict()
    try:
        optimizer([torch.nn.Parameter(torch.zeros(1, 1, device=learner.spec.device))])
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"optimizer: {error}") from error


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})" if device.type == "cpu" else device.type
