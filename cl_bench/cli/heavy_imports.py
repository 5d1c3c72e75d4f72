"""Imports PyTorch and Lightning as quickly as they can be imported."""

import gc
import sys
from importlib import import_module


def import_training() -> None:
    if "cl_bench.api" not in sys.modules:
        # The collector would walk the imports' million objects again and again, now and at exit.
        gc.disable()
        import_module("cl_bench.api")
        gc.freeze()
        gc.enable()
