"""cl_bench: what a model forgets, and for whom, as its data shifts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cl_bench.api import load_run, run
    from cl_bench.metrics import Metric
    from cl_bench.online_api import run_online
    from cl_bench.strategies import Strategy

__all__ = ["Metric", "Strategy", "load_run", "run", "run_online"]

# Importing PyTorch and Lightning takes seconds, so each name is imported on first use.
_HOMES = {"Metric": "metrics", "Strategy": "strategies", "load_run": "api", "run": "api", "run_online": "online_api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cl_bench' has no attribute {name!r}")
    return getattr(import_module(f"cl_bench.{_HOMES[name]}"), name)
