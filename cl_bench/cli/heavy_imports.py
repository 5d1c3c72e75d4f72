"""Imports PyTorch and Lightning as quickly as they can be imported."""

import gc
import os
import sys
from importlib import import_module

from hydra.core.utils import env_override


def import_training() -> None:
    if "cl_bench.api" in sys.modules:
        return
    # OpenMP's idle threads spin for milliseconds by default, which on a shared machine stalls those with work.
    # It reads its variables once, as it is loaded.
    user_chose = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ
    with env_override({} if user_chose else {"GOMP_SPINCOUNT": "20000"}):
        # The collector would walk the imports' million objects again and again, now and at exit.
        gc.disable()
        import_module("cl_bench.api")
        gc.freeze()
        gc.enable()
