"""Interpolations that the YAML files use."""

from typing import Any

from omegaconf import DictConfig, OmegaConf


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


def _for_models(names: Any, value: Any, *, _root_: DictConfig) -> Any:
    """`${for_models:[MLP,CNN],0.5}`: a value for those built-in models, and null for any other."""
    return value if _root_.model.get("_target_") in [f"cl_bench.models.{name}" for name in names] else None


def register_resolvers() -> None:
    OmegaConf.register_new_resolver("for_models", _for_models, replace=True)
    OmegaConf.register_new_resolver("unless_set", _unless_set, replace=True)
    OmegaConf.register_new_resolver("by_strategy", _by_strategy, replace=True)
    OmegaConf.register_new_resolver("by_setting", _by_setting, replace=True)
