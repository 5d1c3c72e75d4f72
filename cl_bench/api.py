"""`run`: wires a scenario, a strategy and a model into the training loop and the record."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cl_bench.assembly import Parts, as_it_began, assemble
from cl_bench.description import Origin
from cl_bench.errors import ConfigError
from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Metric
from cl_bench.models import MLP
from cl_bench.results.format_1 import is_early
from cl_bench.results.record import read_record
from cl_bench.results.resuming import claim_folder, is_complete, kept_defaults, require_same_data
from cl_bench.results.run_log import RunLog
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.results.task_record import TaskRecorder
from cl_bench.results.views import choose_views, show_finished
from cl_bench.scenarios import Scenario
from cl_bench.strategies.composite import Strategies
from cl_bench.trained import Result, load_run
from cl_bench.training.backbone import Backbone
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.learner import OptimizerFactory
from cl_bench.training.loop import TaskLoop
from cl_bench.training.overheads import keep_freed_memory, threads
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.settings import TrainSettings
from cl_bench.training.trainers import Trainers

__all__ = ["DEFAULT_OPTIMIZER", "Result", "load_run", "run"]

DEFAULT_OPTIMIZER = partial(torch.optim.Adam, lr=1e-3, fused=True)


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
    """Train through the scenario's tasks, and record the run in a folder of its own.

    The strategy and the model are copied, so they can be used again; the trained ones are in the result.
    `train`, `trainer` and `wandb` take the config keys of those names, and so do `seed`, `output_dir`,
    `resume`, `figures`, `quiet` and `threads`.
    """
    origin = origin or Origin()
    run_settings = RunSettings.parse(settings)
    train_settings = TrainSettings.parse(train)
    if not isinstance(scenario, Scenario):
        raise ConfigError(f"The scenario must be an instance of cl_bench.scenarios.Scenario, not {scenario!r}.")
    named_metrics = _name_metrics(metrics)
    views = choose_views(run_settings, WandbSettings.parse(wandb), named_metrics)
    trainers = Trainers(trainer or {})
    keep_freed_memory()
    parts = Parts(
        scenario=scenario,
        strategy=strategy,
        model=model,
        optimizer=optimizer,
        train=train_settings,
        trainer=dict(trainer or {}),
        metrics=named_metrics,
        settings=run_settings,
        origin=origin,
        device=trainers.device,
    )
    if isinstance(run_settings.resume, Path):
        # Now, as data that an earlier version took may be refused today.
        parts = as_it_began(parts, read_record(run_settings.resume.expanduser()))
    ready = assemble(parts)
    with claim_folder(ready.record, run_settings) as (folder, earlier):
        if earlier is not None:
            kept = kept_defaults(ready.record, earlier)
            if kept or is_early(earlier):
                ready = assemble(as_it_began(parts, earlier), kept)
            require_same_data(ready.record, earlier, folder)
            if is_complete(earlier):
                show_finished(earlier, folder, run_settings)
                return load_run(folder, model, strategy, trainers.device)
        record, sequence = ready.record, ready.sequence
        loop = TaskLoop(sequence, ready.learner, optimizer, ready.train, trainers, named_metrics, run_settings.seed)
        checkpoints = Checkpoints(folder)
        trainers.folder = str(folder)
        if earlier is not None:
            loop.restore(checkpoints)
            # Sums are rounded differently at another thread count, so the run keeps the one it began with.
            record["environment"]["threads"] = run_settings.threads or earlier["environment"]["threads"]
        log = RunLog(folder, record, views, origin.started, earlier)
        with threads(record["environment"]["threads"]), globals_preserved(trainers.device), log:
            if origin.on_start:
                origin.on_start(folder)
            loop.run(checkpoints, TaskRecorder(log, sequence, named_metrics))
    return Result(log.record, folder, lambda: ready.learner)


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
