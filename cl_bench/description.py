"""States plain Python objects as a config, for the record of a run that had no YAML."""

import functools
import inspect
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cl_bench.options import Configurable
from cl_bench.plain import plain


@dataclass(frozen=True)
class Origin:
    """What a caller that built the objects from a config knows about the run."""

    config: dict[str, Any] | None = None
    command: str | None = None
    names: dict[str, Any] | None = None
    started: float = field(default_factory=time.perf_counter)


def _import_path(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def describe(value: Any) -> Any:
    """
    >>> describe(functools.partial(dict, bias=False))
    {'_target_': 'builtins.dict', 'bias': False}
    """
    if isinstance(value, Configurable):
        return {"_target_": _import_path(type(value)), **describe(value.options())}
    if isinstance(value, functools.partial):
        return {
            **describe(value.func),
            **describe(value.keywords),
            **({"_args_": describe(value.args)} if value.args else {}),
        }
    if hasattr(value, "fingerprint"):  # A data set
        return value.name
    if hasattr(value, "named_modules") and not inspect.isclass(value):
        return {"_target_": _import_path(type(value)), "layers": repr(value)}
    if inspect.isclass(value) or inspect.isfunction(value):
        return {"_target_": _import_path(value)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    try:
        return plain(value)
    except TypeError:
        # Enough of an unknown object to tell two settings of it apart.
        fields = getattr(value, "__dict__", {}).items()
        return {
            "_target_": _import_path(type(value)),
            **plain({k: v for k, v in fields if isinstance(v, int | float | str)}),
        }


def describe_factory(factory: Any, **built: Any) -> Any:
    """With facts about what it built, if it is a function: its name, often `<lambda>`, tells nothing of that."""
    definition = factory.func if isinstance(factory, functools.partial) else factory
    return {**describe(built), **describe(factory)} if inspect.isfunction(definition) else describe(factory)
