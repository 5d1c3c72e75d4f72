"""Imports of the libraries that only an extra installs."""

import shlex
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from cl_bench.errors import ConfigError


def import_extra(module: str, extra: str) -> Any:
    if find_spec(module.partition(".")[0]) is None:
        raise missing_extra(extra)
    return import_module(module)


def missing_extra(extra: str) -> ConfigError:
    # This very Python, as the environment of scripts/run is not the shell's.
    command = shlex.join([sys.executable, "-m", "pip", "install", f".[{extra}]"])
    return ConfigError(f"This choice needs the {extra} extra. In cl_bench's folder, run: {command}")
