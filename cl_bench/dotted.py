"""Dotted keys, such as `strategy.ewc.strength`, into a nested config."""

from typing import Any


def value_at(config: dict[str, Any], key: str) -> Any:
    """None where the config has no such key.

    >>> value_at({"train": {"epochs": 2}}, "train.epochs"), value_at({}, "train.epochs")
    (2, None)
    """
    node, option = _locate(config, key)
    return node.get(option)


def set_value(config: dict[str, Any], key: str, value: Any) -> None:
    node, option = _locate(config, key)
    node[option] = value


def _locate(config: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    section, _, rest = key.partition(".")
    # A strategy's name may have dots of its own.
    name, dot, option = rest.rpartition(".")
    node = config.get(section) or {}
    return node.get(name, {}) if dot else node, option
