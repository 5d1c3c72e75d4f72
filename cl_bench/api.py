"""`run`: wires a scenario, a strategy and a model into the training loop and the record."""

from collections.abc import Mapping, Sequence
from typing import Any

from cl_bench.assembly import Parts
from cl_bench.description import Origin
from cl_bench.errors import ConfigError
from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Metric
from cl_bench.models import MLP
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.running import take_part
from cl_bench.scenarios import Scenario
from cl_bench.strategies.composite import Strategies
from cl_bench.trained import Result, load_run
from cl_bench.training.backbone import Backbone
from cl_bench.training.optimizers import DEFAULT_OPTIMIZER, OptimizerFactory
from cl_bench.training.settings import TrainSettings
from cl_bench.training.torchrun import torchrun_roster
from cl_bench.training.trainers import RunTrainer

__all__ = ["DEFAULT_OPTIMIZER", "Result", "load_run", "run"]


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
    with torchrun_roster() as roster:
        run_settings = RunSettings.parse(settings)
        train_settings = TrainSettings.parse(train)
        wandb_settings = WandbSettings.parse(wandb)
        options = dict(trainer or {})
        if options.get("fast_dev_run") and wandb_settings.mode == "auto":
            wandb_settings = wandb_settings.model_copy(update={"mode": "disabled"})
        alone = RunTrainer(options, train_settings)
        parts = Parts(
            scenario=scenario,
            strategy=strategy,
            model=model,
            optimizer=optimizer,
            train=train_settings,
            settings=run_settings,
            device=alone.device,
            n_devices=alone.n_devices,
            trainer=options,
            metrics=_name_metrics(metrics),
            origin=origin or Origin(),
        )
        return take_part(parts, alone, wandb_settings, roster)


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
