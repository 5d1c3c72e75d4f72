"""How the task loop tells of its progress."""

from dataclasses import dataclass

from cl_bench.metrics.base import History


@dataclass(frozen=True)
class Progress:
    """How far a phase has come. `task`, `phase` and `epoch` count from 0."""

    task: int
    phase: int
    phase_name: str | None
    """None unless the strategy has phases."""
    step: int
    steps: int
    epoch: int
    epochs: int
    loss: float | None
    """The mean over the steps since the last report."""


class Listener:
    """Hears of a run as it goes. This one does nothing."""

    def on_steps(self, history: History, progress: Progress) -> None:
        """Called about ten times a second."""

    def on_record(self, history: History) -> None:
        """Called before a checkpoint between two tasks is written, with the history as that has it."""

    def on_stage(self, history: History) -> None:
        """Called after each task's evaluation, before its checkpoint."""
