"""Builds a job's objects and runs it. This is where torch is first imported."""

import functools
import json
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from cl_bench.cli.catalog import ONLINE_GROUPS
from cl_bench.cli.heavy_imports import import_training
from cl_bench.cli.job import Job
from cl_bench.description import Origin, code_fingerprint
from cl_bench.errors import ConfigError
from cl_bench.results.config_keys import ONLINE_SETTINGS, TRAINERS_VIEWS


def run_job(job: Job, on_start: Callable[[Path], None] | None = None) -> Any:
    job.enter()
    if not job.online:
        import_training()  # Before a plugin's own imports do it the slow way.
    code = _code_fingerprints(job.config)
    origin = Origin(job.config, job.command, job.names, code, job.defaults, on_start=on_start)
    return _run_online(job, origin) if job.online else _run_tasks(job, origin)


def _run_online(job: Job, origin: Origin) -> Any:
    from cl_bench.online_api import run_online

    config = job.config
    parts: dict[str, Any] = {group: factory(config[group], group)() for group in ONLINE_GROUPS if config.get(group)}
    settings = {key: config[key] for key in ONLINE_SETTINGS}
    return run_online(**parts, wandb=config["wandb"], origin=origin, **settings, **job.run_settings)


def _run_tasks(job: Job, origin: Origin) -> Any:
    from cl_bench.api import run

    config = job.config
    metrics = {name: factory(node, f"metrics.{name}")() for name, node in config["metrics"].items()}
    options = {key: value for key, value in config["scenario"].items() if key != "name"}
    scenario = factory(options, "scenario")(_dataset(json.dumps(config["dataset"])))
    scenario.name = config["scenario"]["name"]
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


def _code_fingerprints(config: dict[str, Any]) -> dict[str, str]:
    """By the key of each node that names code of the user's. What a data set's code makes has its own."""
    parts = {key: node for key, node in config.items() if key != "dataset"}
    fingerprints = {}
    for key, path in _import_paths(parts):
        # A name that cannot be imported is reported when its node is built.
        with suppress(ImportError, AttributeError, ValueError):
            if fingerprint := _as_imported(pkgutil.resolve_name(path)):
                fingerprints[key] = fingerprint
    return fingerprints


def _import_paths(node: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for name, child in children:
        if name in ("_target_", "plugin") and isinstance(child, str):
            if not child.startswith("cl_bench.") and not prefix.startswith(TRAINERS_VIEWS):
                yield prefix.rstrip("."), child
        else:
            yield from _import_paths(child, f"{prefix}{name}.")


# Kept, as a worker's earlier jobs may leave a plugin's variables changed.
_as_imported = functools.cache(code_fingerprint)


@functools.lru_cache(maxsize=1)
def _dataset(node: str) -> Any:
    """Kept for the worker's next job."""
    from cl_bench.data import Dataset, from_torch

    options = json.loads(node)
    positive = options.pop("positive", None)  # A user's own Dataset does not take it.
    built = factory(options, "dataset")()
    dataset = built if isinstance(built, Dataset) else from_torch(*built if isinstance(built, tuple) else [built])
    return dataset if positive is None else replace(dataset, positive=positive)


def factory(node: dict[str, Any], key: str) -> Callable[..., Any]:
    """Calls the node's `_target_`, and reports a refusal under the node's key."""
    if "_target_" not in node:
        raise ConfigError(f"{key} has no _target_, so there is nothing to build.")
    # The node is resolved already. Its text goes round Hydra, which would take a `${` in a path for an
    # interpolation.
    text = {name: value for name, value in node.items() if isinstance(value, str) and not name.startswith("_")}
    rest = {name: value for name, value in node.items() if name not in text}
    target: Callable[..., Any] | None = None

    def build(*args: Any) -> Any:
        nonlocal target
        try:
            target = target or instantiate(rest, _partial_=True, _convert_="all")
            return target(*args, **text)
        except (InstantiationException, ImportError, TypeError, ValueError) as error:
            cause = error.__cause__ if isinstance(error, InstantiationException) and error.__cause__ else error
            raise ConfigError(f"{key}: {' '.join(str(cause).split())}") from error

    return build
