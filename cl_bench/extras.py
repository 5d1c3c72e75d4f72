"""Imports of the libraries that only an extra installs."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from cl_bench.errors import ConfigError


def import_extra(module: str, extra: str) -> Any:
    if find_spec(module.partition(".")[0]) is None:
        raise missing_extra(extra)
    return import_module(module)


def missing_extra(extra: str) -> ConfigError:
    return ConfigError(f"This choice needs the {extra} extra. In cl_bench's folder, run: pip install '.[{extra}]'")
