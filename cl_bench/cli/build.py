"""Builds a job's objects and runs it. This is where torch is first imported."""

import functools
import json
from collections.abc import Callable
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from cl_bench.cli.heavy_imports import import_training
from cl_bench.cli.job import Job
from cl_bench.errors import ConfigError, UserError


def run_job(job: Job) -> Any:
    job.enter()
    import_training()
    from cl_bench.api import Origin, run

    config = job.config
    origin = Origin(config, job.command)
    strategies = {name: factory(node, f"strategy.{name}")() for name, node in config["strategy"].items()}
    metrics = {name: factory(node, f"metrics.{name}")() for name, node in config["metrics"].items()}
    options = {key: value for key, value in config["scenario"].items() if key != "name"}
    scenario = factory(options, "scenario")(_dataset(json.dumps(config["dataset"])))
    scenario.name = config["scenario"]["name"]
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
    return factory(json.loads(node), "dataset")()


def factory(node: dict[str, Any], key: str) -> Callable[..., Any]:
    """Calls the node's `_target_`, and reports a refusal under the node's key."""
    if "_target_" not in node:
        raise ConfigError(f"{key} has no _target_, so there is nothing to build.")

    @functools.cache
    def target() -> Callable[..., Any]:
        return instantiate(_literal(node), _partial_=True, _convert_="all")

    def build(*args: Any) -> Any:
        try:
            return target()(*args)
        except (InstantiationException, ImportError, TypeError, ValueError) as error:
            cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
            reason = str(cause) if isinstance(cause, UserError) else " ".join(str(cause).split())
            raise ConfigError(f"{key}: {reason}") from error

    return build


def _literal(node: Any) -> Any:
    """The node is resolved already: a `${` left in it is the user's text, such as part of a path."""
    if isinstance(node, dict):
        return {key: _literal(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_literal(value) for value in node]
    return node.replace("${", "\\${") if isinstance(node, str) else node
