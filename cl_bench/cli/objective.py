"""The metric that a sweep reports for each job, and the direction in which a sweeper tunes it."""

import math
import sys
from contextlib import suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write

from cl_bench.cli.build import factory
from cl_bench.errors import ConfigError
from cl_bench.metrics import Quantity, online
from cl_bench.results.headline import headline
from cl_bench.results.older import up_to_date
from cl_bench.results.record import Record
from cl_bench.results.wording import declared, how_to_declare, with_unit

_DIRECTION_KEY = "hydra.sweeper.direction"


def read_objective(record: Record, objective: str | None) -> tuple[float | None, str]:
    """A finished run's value of the objective, which by default is its headline; and its name and value in words."""
    record = up_to_date(record)
    name = objective or headline(record)
    value = record["metrics"].get(name)
    return value, f"{name} {with_unit(value, declared(record, name))}"


def set_direction(config: DictConfig) -> None:
    """Tell the sweeper before its first trial. Optuna's own default would find the least accurate settings."""
    # Hydra turns a callback's error into a warning, so it is the first job that refuses.
    with suppress(ConfigError), read_write(config.hydra.sweeper):
        if "direction" in config.hydra.sweeper:
            config.hydra.sweeper.direction = "minimize" if _minimises(config, config.hydra) else "maximize"


def worst_value(config: DictConfig, hydra: Any) -> float:
    """What a trial that failed scores."""
    return math.inf if _minimises(config, hydra) else -math.inf


def _minimises(config: DictConfig, hydra: Any) -> bool:
    if any(override.lstrip("+").startswith(f"{_DIRECTION_KEY}=") for override in hydra.overrides.hydra):
        direction = hydra.sweeper.direction
        return getattr(direction, "name", direction) == "minimize"
    name = config.objective
    if name is None:
        if "stream" in config:
            raise ConfigError("To tune on the online track, name the metric, as in objective=total_loss.")
        return False  # The setting may come from the data, but each one's headline is an accuracy.
    quantities = online.QUANTITIES if "stream" in config else _declared_by_plugins(config, hydra)
    choice = f"{_DIRECTION_KEY}=minimize or maximize"
    if name not in quantities:
        raise ConfigError(
            f"objective={name} is not among the metrics that declare a direction: {', '.join(sorted(quantities))}. "
            f"{how_to_declare(name)} Or add {choice}."
        )
    if quantities[name].better is None:
        raise ConfigError(f"objective={name} is neither better high nor better low. Choose another, or add {choice}.")
    return quantities[name].better == "lower"


def _declared_by_plugins(config: DictConfig, hydra: Any) -> dict[str, Quantity]:
    folders = [source.path for source in hydra.runtime.config_sources if source.provider == "command-line"]
    sys.path.extend(folder for folder in [*folders, hydra.runtime.cwd] if folder not in sys.path)
    nodes: Any = OmegaConf.to_container(config.metrics, resolve=True)
    quantities: dict[str, Quantity] = {}
    for name, node in nodes.items():
        if isinstance(node, dict) and "_target_" in node:
            quantities |= getattr(factory(node, f"metrics.{name}")(), "quantities", {})
    return quantities
