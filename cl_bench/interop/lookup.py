"""Finds Avalanche's classes and functions by name."""

import difflib
import pkgutil
import warnings
from typing import Any

from cl_bench.errors import ConfigError
from cl_bench.extras import import_extra


def avalanche(module: str) -> Any:
    with warnings.catch_warnings():
        # Only its GEM uses a QP solver.
        warnings.filterwarnings("ignore", message="no QP solver")
        return import_extra(f"avalanche.{module}", "avalanche")


def find(name: str, home: str) -> Any:
    """A bare name in Avalanche's module `home`, or any dotted path."""
    module = avalanche(home)
    try:
        return pkgutil.resolve_name(name) if "." in name else getattr(module, name)
    except (ImportError, AttributeError):
        close = difflib.get_close_matches(name, dir(module), n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise ConfigError(f"{name} is not in avalanche.{home}, nor an importable path.{hint}") from None
