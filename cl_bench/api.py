"""`run`: wires a scenario, a strategy and a model into the training loop and the record."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from cl_bench.description import Origin, describe, describe_factory
from cl_bench.errors import ConfigError
from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Metric
from cl_bench.models import MLP
from cl_bench.results.provenance import environment
from cl_bench.results.record import new_record
from cl_bench.results.resuming import claim_folder, is_complete
from cl_bench.results.run_log import RunLog
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.results.task_record import TaskRecorder, task_rows
from cl_bench.results.views import choose_views, show_finished
from cl_bench.scenarios import Scenario
from cl_bench.strategies.composite import Composite, Strategies
from cl_bench.trained import Result, load_run
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.learner import Backbone, Learner, OptimizerFactory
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
    run_settings, train_settings = RunSettings.parse(settings), TrainSettings.parse(train)
    seed = run_settings.seed
    if not isinstance(scenario, Scenario):
        raise ConfigError(f"The scenario must be an instance of cl_bench.scenarios.Scenario, not {scenario!r}.")
    composite, named_metrics = Composite(copy.deepcopy(strategy)), _name_metrics(metrics)
    views = choose_views(run_settings, WandbSettings.parse(wandb), named_metrics)
    trainers = Trainers(trainer or {})
    keep_freed_memory()
    sequence = scenario.build(seed, trainers.device, train_settings.batch_size)
    composite.check_needs(sequence.spec, scenario.name)
    with globals_preserved(trainers.device):
        learner = Learner(model, composite, sequence.spec, train_settings, seed)
    built_optimizer = _check_before_training(learner, optimizer)

    config = origin.config or {
        "scenario": scenario,
        "strategy": composite.members,
        "model": describe_factory(model, layers=repr(learner.model.backbone)),
        "optimizer": describe_factory(optimizer, kind=type(built_optimizer).__name__, **built_optimizer.defaults),
        "train": train_settings.model_dump(),
        "trainer": trainer or {},
        "metrics": named_metrics,
        **run_settings.model_dump(),
    }
    machine = {"device": _device_name(trainers.device), "threads": run_settings.threads or torch.get_num_threads()}
    # A config determines the weights, but a module from Python may come with any.
    start = {} if origin.config else {"weights_fingerprint": learner.model.fingerprint()}
    record = new_record(
        scenario=scenario.name,
        setting=scenario.setting,
        dataset=scenario.dataset.name,
        strategy=composite.name,
        seed=seed,
        evaluated_on=sequence.evaluated_on,
        config=describe(config),
        environment=environment(origin.command, **machine, **start, data_fingerprint=scenario.dataset.fingerprint),
        tasks=task_rows(sequence, steps=[]),
        accuracy_matrix=[],
        encoding=sequence.encoding,
    )
    with claim_folder(record, run_settings) as (folder, earlier):
        if earlier is not None and is_complete(earlier):
            show_finished(earlier, folder, run_settings)
            return load_run(folder, model, copy.deepcopy(strategy), trainers.device)
        loop = TaskLoop(sequence, learner, optimizer, train_settings, trainers, named_metrics, seed)
        checkpoints, trainers.folder = Checkpoints(folder), str(folder)
        if earlier is not None:
            loop.restore(checkpoints)
            # Sums are rounded differently at another thread count, so the run keeps the one it began with.
            record["environment"]["threads"] = run_settings.threads or earlier["environment"]["threads"]
        log = RunLog(folder, record, views, origin.started, earlier)
        with threads(record["environment"]["threads"]), globals_preserved(trainers.device), log:
            loop.run(checkpoints, TaskRecorder(log, sequence, named_metrics))
    return Result(log.record, folder, lambda: learner)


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


def _check_before_training(learner: Learner, optimizer: OptimizerFactory) -> torch.optim.Optimizer:
    """Meet now the errors that would otherwise wait for the first step or the first checkpoint."""
    learner.strategy.state_dict()
    if not callable(optimizer):
        raise ConfigError(
            f"The optimizer must make one from weights, as partial(torch.optim.SGD, lr=0.1) does, not be {optimizer!r}."
        )
    try:
        return optimizer([torch.nn.Parameter(torch.zeros(1, 1, device=learner.spec.device))])
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"optimizer: {error}") from error


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({torch.backends.cpu.get_cpu_capability()})" if device.type == "cpu" else device.type
