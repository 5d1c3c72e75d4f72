"""Builds a job's objects and runs it. This is where torch is first imported."""

import functools
import json
from collections.abc import Callable
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from cl_bench.cli.heavy_imports import import_training
from cl_bench.cli.job import Job
from cl_bench.cli.resolvers import settle_setting
from cl_bench.description import Origin
from cl_bench.errors import ConfigError
from cl_bench.results.record import ONLINE_PARTS


def run_job(job: Job) -> Any:
    job.enter()
    return _run_online(job) if job.online else _run_tasks(job)


def _run_online(job: Job) -> Any:
    from cl_bench.online.experiment import OnlineSettings
    from cl_bench.online_api import run_online

    config, origin = job.config, Origin(job.config, job.command, job.names)
    parts: dict[str, Any] = {group: factory(config[group], group)() for group in ONLINE_PARTS if config.get(group)}
    settings = {key: config[key] for key in OnlineSettings.model_fields}
    return run_online(**parts, wandb=config["wandb"], origin=origin, **settings, **job.run_settings)


def _run_tasks(job: Job) -> Any:
    import_training()
    from cl_bench.api import run

    config = dict(job.config)
    origin = Origin(config, job.command)
    metrics = {name: factory(node, f"metrics.{name}")() for name, node in config["metrics"].items()}
    options = {key: value for key, value in config["scenario"].items() if key != "name"}
    scenario = factory(options, "scenario")(_dataset(json.dumps(config["dataset"])))
    scenario.name = config["scenario"]["name"]
    config["strategy"] = settle_setting(config["strategy"], scenario.setting)
    strategies = {name: factory(node, f"strategy.{name}")() for name, node in config["strategy"].items()}
    return run(
        scenario,
        strategies,
        factory(config["model"], "model"),
        optimizer=factory(config["optimizer"], "optimizer"),
        train=config["train"],
        trainer=factory({"_target_": "builtins.dict", **config["trainer"]}, "trainer")(),
        metrics=metrics,
        wandb=config["wandb"],
        origin=origin,
        **job.run_settings,
    )


@functools.lru_cache(maxsize=1)
def _dataset(node: str) -> Any:
    """Kept for the worker's next job."""
    from cl_bench.data import Dataset, from_torch

    built = factory(json.loads(node), "dataset")()
    return built if isinstance(built, Dataset) else from_torch(*built if isinstance(built, tuple) else [built])


def factory(node: dict[str, Any], key: str) -> Callable[..., Any]:
    """Calls the node's `_target_`, and reports a refusal under the node's key."""
    if "_target_" not in node:
        raise ConfigError(f"{key} has no _target_, so there is nothing to build.")
    # The node is resolved already. Its text goes round Hydra, which would take a `${` in a path for an
    # interpolation.
    text = {name: value for name, value in node.items() if isinstance(value, str) and not name.startswith("_")}

    @functools.cache
    def target() -> Callable[..., Any]:
        rest = {name: value for name, value in node.items() if name not in text}
        return instantiate(rest, _partial_=True, _convert_="all")

    def build(*args: Any) -> Any:
        try:
            return target()(*args, **text)
        except (InstantiationException, ImportError, TypeError, ValueError) as error:
            cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
            raise ConfigError(f"{key}: {' '.join(str(cause).split())}") from error

    return build
