"""The clock behind a run's `train_seconds`."""

import time

from cl_bench.metrics import History


class TrainingClock:
    """Adds the time since `start` to the history's training time, less what evaluation took meanwhile."""

    history: History

    def __init__(self, history: History) -> None:
        self.history = history
        self._origin = 0.0

    def start(self) -> None:
        self._origin = time.perf_counter() - self.history.eval_seconds - self.history.train_seconds

    def read(self) -> None:
        self.history.train_seconds = time.perf_counter() - self._origin - self.history.eval_seconds
