"""Interpolations that the YAML files use."""

import functools
from typing import Any, get_args

import yaml
from omegaconf import DictConfig, OmegaConf

from cl_bench.cli.catalog import CONFIG_FOLDER
from cl_bench.options import Setting

TUNED_FILE = CONFIG_FOLDER / "tuned.yaml"
BY_SETTING = "by_setting_of_the_data"
# Where a scenario has no tuned value, it takes that of its nearest relative, and then Split MNIST's.
_RELATIVES = {"split_cifar100": "split_cifar10", "permuted_mnist": "rotated_mnist"}


@functools.cache
def _tuned_values() -> dict[str, Any]:
    return yaml.load(TUNED_FILE.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _tuned(option: str, default: Any, *, _root_: DictConfig) -> Any:
    """`${tuned:ewc.strength,1e4}`: the value tuned for this scenario and setting.

    Where the data decides the setting, it is a value for each, which `settle_setting` later chooses from.
    """
    if (setting := OmegaConf.select(_root_, "scenario.setting")) is not None:
        return _tuned_for(setting, option, default, _root_)
    return OmegaConf.create({BY_SETTING: {one: _tuned_for(one, option, default, _root_) for one in get_args(Setting)}})


def _tuned_for(setting: str, option: str, default: Any, _root_: DictConfig) -> Any:
    name = OmegaConf.select(_root_, "scenario.name")
    candidates = [(scenario, setting) for scenario in (name, _RELATIVES.get(name, name), "split_mnist")]
    if OmegaConf.select(_root_, "model.pretrained"):
        candidates.insert(0, ("pretrained", "task"))
    for scenario, tuned_setting in candidates:
        values = _tuned_values().get(scenario, {}).get(tuned_setting, {})
        if option in values:
            return values[option]
    return default


def _by_strategy(values: DictConfig, default: Any, *, _root_: DictConfig) -> Any:
    """`${by_strategy:{replay: 0.1},0.03}`: the value for the first chosen strategy that has one."""
    chosen = (name for name in _root_.strategy if "_target_" in _root_.strategy[name])
    return next((values[name] for name in chosen if name in values), default)


def _by_setting(values: DictConfig, *, _root_: DictConfig) -> Any:
    """`${by_setting:{task: 1, domain: 2, class: 3}}`."""
    return values.get(_root_.scenario.setting)


def _unless_set(key: str, value: Any, *, _root_: DictConfig) -> Any:
    """`${unless_set:scenario.tasks,[0,90]}`: a default that gives way to another key."""
    return value if OmegaConf.select(_root_, key) is None else None


def settle_setting(node: Any, setting: str) -> Any:
    """The node, with the tuned values that were waiting for the setting."""
    if not isinstance(node, dict):
        return node
    if BY_SETTING in node:
        return node[BY_SETTING][setting]
    return {key: settle_setting(value, setting) for key, value in node.items()}


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("unless_set", _unless_set, replace=True)
    OmegaConf.register_new_resolver("by_strategy", _by_strategy, replace=True)
    OmegaConf.register_new_resolver("by_setting", _by_setting, replace=True)
    OmegaConf.register_new_resolver("tuned", _tuned, replace=True)
