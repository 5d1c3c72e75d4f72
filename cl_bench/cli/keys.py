"""Advice for a key that does not exist, from the keys that the YAML files have."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from cl_bench.cli.catalog import CONFIG_FOLDER, ONLINE_GROUPS, Catalog, declared_package

_MOST_GUESSES = 4


def dotted_keys(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in node.items() if isinstance(node, dict) else ():
        if name not in ("defaults", "hydra", "budget", "_target_"):
            yield from dotted_keys(value, f"{prefix}{name}.") if isinstance(value, dict) else [f"{prefix}{name}"]


def keys_on_offer(catalog: Catalog, online: bool) -> list[str]:
    """Those of every choice of the track, chosen or not."""
    files = [(CONFIG_FOLDER / name, "") for name in ("run.yaml", "online.yaml" if online else "config.yaml")]
    for group, choices in catalog.items():
        if (group in ONLINE_GROUPS) == online:
            files += [(choice.path, f"{group}.") for choice in choices.values()]
    return list(dict.fromkeys(key for path, prefix in files for key in _keys_of_file(path, prefix)))


def _keys_of_file(path: Path, prefix: str) -> Iterator[str]:
    text = path.read_text("utf-8-sig")
    if package := declared_package(text):
        prefix = "" if package == "_global_" else f"{package}."
    return dotted_keys(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), prefix)


def advise(key: str, known: list[str]) -> str:
    """
    >>> advise("lr", ["seed", "optimizer.lr"]), advise("model.depth", ["model.hidden", "model.dropout"])
    ('Did you mean optimizer.lr?', 'model has the keys hidden, dropout.')
    """
    parent, _, name = key.rpartition(".")
    if key in known:
        group, _, choice = parent.partition(".")
        return f"Is {group}={choice} chosen?" if choice else f"It belongs to another {group} than the one chosen."
    guesses = [other for other in known if other.rpartition(".")[2] == name and other.startswith(parent)]
    # `optimizer.lr` is more likely meant than `train.first.lr`.
    depth = min((guess.count(".") for guess in guesses), default=0)
    guesses = [guess for guess in guesses if guess.count(".") == depth][:_MOST_GUESSES]
    guesses = guesses or difflib.get_close_matches(key, known, n=1, cutoff=0.9)
    if guesses:
        return f"Did you mean {' or '.join(guesses)}?"
    if parent and (siblings := [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == parent]):
        return f"{parent} has the keys {', '.join(siblings)}."
    return "`--cfg job` lists the keys."
