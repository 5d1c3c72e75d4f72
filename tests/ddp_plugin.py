"""A strategy for test_ddp_processes.py, which says where each process is and has one meet with a mishap."""

import os
import signal
import time
from pathlib import Path

from cl_bench import Strategy
from cl_bench.errors import DataError


def reach(place):
    """MISHAP is "rank place what", and happens when that process comes to that place."""
    rank = os.environ.get("RANK", "0")
    Path(f"pid-{rank}").write_text(str(os.getpid()))
    for mishap in os.environ.get("MISHAP", "").split(","):
        *where, what = mishap.split(" ")
        if where != [rank, place]:
            continue
        Path(f"time-{what}").write_text(str(time.time()))
        if what == "raise":
            raise ZeroDivisionError("the plugin's own")
        if what == "refuse":
            raise DataError("A file of the plugin's is missing.")
        if what == "work":
            while True:
                time.sleep(0.01)
        os.kill(os.getppid() if what == "torchrun" else os.getpid(), getattr(signal, what, signal.SIGTERM))


class Mishaps(Strategy):
    def setup(self, model, spec):
        reach("setup")

    def after_update(self, model, step):
        if (step.task.index, step.index) == (1, 5):
            reach("training")
        if step.task.index == 1 and "torchrun" in os.environ.get("MISHAP", ""):
            time.sleep(0.2)  # torchrun takes a moment to pass its signal on.

    def end_task(self, model, task):
        reach("end")

    def predict(self, model, x, task_id):
        if model.stage == 1:
            reach("evaluation")
        return model(x, task_id)
