"""One job: a composed config as plain data, checked as far as it can be without importing torch."""

import os
import shlex
import sys
from dataclasses import dataclass
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf
from omegaconf.errors import InterpolationResolutionError
from pydantic import PositiveInt

from cl_bench.cli.catalog import ONLINE_GROUPS
from cl_bench.cli.keys import advise, dotted_keys
from cl_bench.cli.resolvers import register_resolvers
from cl_bench.errors import ConfigError
from cl_bench.options import Section, Setting
from cl_bench.results.config_keys import ONLINE_SETTINGS
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.training.settings import TrainSettings

_GROUPS = ("scenario", "dataset", "model", "optimizer", "train", "trainer", "strategy", "metrics")
_TASK_KEYS = (*_GROUPS, "budget", "data_dir", "download")
_ONLINE_KEYS = (*ONLINE_GROUPS, *ONLINE_SETTINGS)


class _Workers(Section):
    workers: PositiveInt | None = None


class _ScenarioSetting(Section):
    prefix = "scenario."
    setting: Setting | None = None


@dataclass(frozen=True)
class Job:
    """All that a worker on any machine needs. `names` are the record's, as the choices give them."""

    config: dict[str, Any]
    names: dict[str, Any]
    overrides: list[str]
    config_dirs: list[str]
    working_dir: str
    defaults: tuple[str, ...] = ()
    """The keys that were null, and that the choices have filled in."""

    @property
    def online(self) -> bool:
        return "stream" in self.config

    @property
    def command(self) -> str:
        """The command that makes this run alone."""
        folders = [word for folder in self.config_dirs for word in ("--config-dir", folder)]
        return shlex.join(["python", "-m", "cl_bench", *["online"] * self.online, *folders, *self.overrides])

    @property
    def run_settings(self) -> dict[str, Any]:
        return {key: self.config[key] for key in RunSettings.model_fields}

    def enter(self) -> None:
        """Give this process the driver's view of relative paths, and of plugin modules."""
        os.chdir(self.working_dir)
        sys.path.extend(folder for folder in [*self.config_dirs, self.working_dir] if folder not in sys.path)


def typed_overrides(hydra: Any) -> list[str]:
    """As the user typed them, with any interpolation left as it is."""
    return cast(list[str], OmegaConf.to_container(hydra.overrides.task, resolve=False))


def compose_job(cfg: DictConfig) -> Job:
    register_resolvers()
    hydra = HydraConfig.get()
    overrides = typed_overrides(hydra)
    try:
        config: Any = OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"This choice needs {error.full_key}=...") from None
    _refuse_unread_keys(config, cfg)
    if "stream" in config:
        defaults: tuple[str, ...] = ()
        names = _settle_online(config, hydra.runtime.choices)
    else:
        defaults = _apply_budget(config)
        names = _settle_tasks(config, hydra.runtime.choices, overrides)
    names["seed"] = config["seed"]
    folders = [source.path for source in hydra.runtime.config_sources if source.provider == "command-line"]
    job = Job(config, names, overrides, folders, hydra.runtime.cwd, defaults)
    WandbSettings.parse(config["wandb"])
    RunSettings.parse(job.run_settings)
    _Workers.parse({"workers": config["workers"]})
    return job


def _refuse_unread_keys(config: dict[str, Any], unresolved: DictConfig) -> None:
    """Hydra would take `+lr=0.1`, and the run would go ahead at the default rate."""
    online = "stream" in config and "rounds" in config
    read = {*RunSettings.model_fields, "workers", "wandb", "objective", *(_ONLINE_KEYS if online else _TASK_KEYS)}
    for key in config:
        if key not in read and not _is_interpolated(key, unresolved):
            known = list(dotted_keys({name: node for name, node in config.items() if name in read}))
            raise ConfigError(f"{key} would have no effect, as nothing in this track reads it. {advise(key, known)}")


def _is_interpolated(key: str, unresolved: DictConfig) -> bool:
    """Whether the other keys need this one to be resolved."""
    others = OmegaConf.masked_copy(unresolved, [str(name) for name in unresolved if name != key])
    try:
        OmegaConf.to_container(others, resolve=True)
    except InterpolationResolutionError:
        return True
    return False


def _apply_budget(config: dict[str, Any]) -> tuple[str, ...]:
    """Give `train` the scenario's budget, unless it has one. Returns the keys that are defaults."""
    budget, train = config.pop("budget"), config.get("train")
    if not isinstance(train, dict) or train["epochs"] is not None or train["steps"] is not None:
        return ()
    floor = budget.pop("min_steps")
    train.update(budget)
    if train["min_steps"] is not None or floor is None:
        return ()
    train["min_steps"] = floor
    return ("train.min_steps",)


def _settle_online(config: dict[str, Any], choices: Any) -> dict[str, Any]:
    from cl_bench.online.experiment import OnlineSettings

    OnlineSettings.parse({key: config.get(key) for key in ONLINE_SETTINGS})
    return {group: choices[group] if config.get(group) else None for group in ONLINE_GROUPS}


def _settle_tasks(config: dict[str, Any], choices: Any, overrides: list[str]) -> dict[str, Any]:
    """Fill in what depends on the choices, and return the record's names."""
    for group in _GROUPS:
        if not isinstance(config.setdefault(group, {}), dict):
            raise ConfigError(f"{group}={config[group]} is not a choice. `--help` lists them.")
    for group in ("strategy", "metrics"):
        config[group] = _chosen(group, config[group], overrides)
    config["scenario"].setdefault("name", choices["scenario"])

    names = {
        "scenario": config["scenario"]["name"],
        "setting": config["scenario"].get("setting"),
        "dataset": choices["dataset"],
        "strategy": "+".join(config["strategy"]),
    }
    TrainSettings.parse(config["train"])
    _ScenarioSetting.parse({"setting": names["setting"]})
    return names


def _chosen(group: str, nodes: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Without the nodes in which an experiment keeps its settings for strategies that were not chosen."""
    if "_target_" in nodes:
        raise ConfigError(f"The YAML of a {group} must start with the line `# @package {group}.<its name>`.")
    chosen = {name: node for name, node in nodes.items() if isinstance(node, dict) and "_target_" in node}
    for name in nodes.keys() - chosen.keys():
        for override in overrides:
            if override.lstrip("+").startswith((f"{group}.{name}.", f"{group}.{name}=")):
                if not isinstance(nodes[name], dict):
                    advice = advise(f"{group}.{name}", list(dotted_keys(chosen, f"{group}.")))
                    raise ConfigError(f"{override} would have no effect. {advice}")
                raise ConfigError(f"{override} would have no effect, as {group}={name} is not chosen.")
    return chosen
