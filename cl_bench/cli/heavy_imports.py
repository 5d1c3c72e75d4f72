"""Imports PyTorch and Lightning as quickly as they can be imported."""

import gc
import os
import sys
from importlib import import_module


def import_training() -> None:
    if "cl_bench.api" not in sys.modules:
        # OpenMP's idle threads spin for milliseconds by default, which on a shared machine stalls those with work.
        if "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault("GOMP_SPINCOUNT", "20000")
        # The collector would walk the imports' million objects again and again, now and at exit.
        gc.disable()
        import_module("cl_bench.api")
        gc.freeze()
        gc.enable()
