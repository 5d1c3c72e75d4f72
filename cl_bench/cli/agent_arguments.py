"""Reads the `--key=value` arguments that `wandb agent` passes, whose values are written as Python prints them."""

import ast
import re
from collections.abc import Iterator
from typing import Any

# Hydra's other flags have a hyphen in their names, or take no value.
_FLAGS = ("cfg", "package", "info")


def as_overrides(arguments: list[str]) -> list[str]:
    """
    >>> as_overrides(["--seed=1", "--train={'steps': 5, 'epochs': None}", "--cfg=job", "model=cnn"])
    ['seed=1', 'train.steps=5', 'train.epochs=null', '--cfg=job', 'model=cnn']
    """
    words: list[str] = []
    for argument in arguments:
        match = re.fullmatch(r"--(\+{0,2}\w[\w./]*)=(.*)", argument, re.DOTALL)
        if match is None or match[1] in _FLAGS:
            words.append(argument)
        else:
            words.extend(_overrides(match[1], match[2]))
    return words


def _overrides(key: str, text: str) -> Iterator[str]:
    """Hydra reads Python's numbers, truth values and lists as they are, but not its None or its dicts."""
    if nested := _as_dict(text):
        for name, value in nested.items():
            yield from _overrides(f"{key}.{name}", str(value))
    else:
        yield f"{key}={'null' if text == 'None' else text}"


def _as_dict(text: str) -> dict[str, Any] | None:
    try:
        value = ast.literal_eval(text) if text.startswith("{") else None
    except (ValueError, SyntaxError):
        return None
    return value if isinstance(value, dict) else None
