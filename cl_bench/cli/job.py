"""One job: from a composed config to a finished run."""

import gc
import shlex
import time
from collections.abc import Callable
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf
from pydantic import PositiveInt

from cl_bench.cli.resolvers import register_resolvers
from cl_bench.errors import ConfigError, UserError
from cl_bench.options import Section, Setting
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.training.settings import TrainSettings


class _Threads(Section):
    threads: PositiveInt | None = None


class _ScenarioSetting(Section):
    prefix = "scenario."
    setting: Setting | None = None


def run_job(cfg: DictConfig) -> None:
    register_resolvers()
    hydra = HydraConfig.get()
    config = resolve(cfg, hydra.runtime.choices)
    command = shlex.join(["python", "-m", "cl_bench", *hydra.overrides.task])
    run_config(config, command)


def resolve(cfg: DictConfig, choices: Any) -> dict[str, Any]:
    """The config as plain data, with all that can be checked without importing torch checked."""
    try:
        config: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"This choice needs {error.full_key}=...") from None
    for group in ("scenario", "dataset", "model", "optimizer", "train", "strategy", "metrics"):
        if not isinstance(config.get(group, {}), dict):
            raise ConfigError(f"{group}={config[group]} is not a choice. `--help` lists them.")
    for group in ("strategy", "metrics"):
        if "_target_" in config.setdefault(group, {}):
            raise ConfigError(f"The YAML of a {group} must start with the line `# @package {group}.<its name>`.")
    config["scenario"].setdefault("name", choices["scenario"])
    budget = config.pop("budget")
    if config["train"]["epochs"] is None and config["train"]["steps"] is None:
        config["train"].update(budget)
    TrainSettings.parse(config["train"])
    WandbSettings.parse(config["wandb"])
    RunSettings.parse({key: config[key] for key in RunSettings.model_fields})
    _ScenarioSetting.parse({"setting": config["scenario"].get("setting")})
    _Threads.parse({"threads": config["threads"]})
    return config


def run_config(config: dict[str, Any], command: str | None = None) -> Any:
    # The collector would walk the million objects of these imports again and again.
    gc.disable()
    import torch

    from cl_bench.api import Origin, run

    if not gc.get_freeze_count():
        gc.freeze()
    gc.enable()

    origin = Origin(config, command, time.perf_counter())
    if config["threads"]:
        torch.set_num_threads(config["threads"])
    strategies = {name: _factory(node, f"strategy.{name}")() for name, node in config["strategy"].items()}
    metrics = {name: _factory(node, f"metrics.{name}")() for name, node in config["metrics"].items()}
    dataset = _factory(config["dataset"], "dataset")()
    scenario = _factory({key: v for key, v in config["scenario"].items() if key != "name"}, "scenario")(dataset)
    scenario.name = config["scenario"]["name"]
    return run(
        scenario,
        strategies,
        _factory(config["model"], "model"),
        optimizer=_factory(config["optimizer"], "optimizer"),
        train=config["train"],
        trainer=_factory({"_target_": "builtins.dict", **config["trainer"]}, "trainer")(),
        metrics=metrics,
        wandb=config["wandb"],
        origin=origin,
        **{key: config[key] for key in RunSettings.model_fields},
    )


def _factory(node: Any, key: str) -> Callable[..., Any]:
    """Calls the node's `_target_`, and reports a refusal under the node's key."""
    if not isinstance(node, dict) or "_target_" not in node:
        raise ConfigError(f"{key} has no _target_, so there is nothing to build.")

    def build(*args: Any) -> Any:
        try:
            return instantiate(_literal(node), _partial_=True, _convert_="all")(*args)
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
