"""When a run is saved, and how it comes back to where it was.

A record and a checkpoint hold the whole history, so writing them after each of many short tasks would cost more
than the tasks. Such a task's checkpoint is held in memory instead, until a later one takes its place or it is needed.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from cl_bench.errors import UserError
from cl_bench.metrics import History
from cl_bench.metrics.progress import Listener
from cl_bench.strategies.state import tensors_in
from cl_bench.training.base_weights import BaseWeights
from cl_bench.training.checkpoints import Checkpoints
from cl_bench.training.clock import TrainingClock
from cl_bench.training.fit import Fit
from cl_bench.training.learner import Learner
from cl_bench.training.nested import is_tensor, replace_parts
from cl_bench.training.randomness import global_state, globals_preserved, set_global_state
from cl_bench.training.trainers import RunTrainer

STAGES_ALWAYS_WRITTEN = 20
GROWTH_BETWEEN_WRITES = 2
LONG_TASK_SECONDS = 1.0
# A held checkpoint is a copy on the run's device, which a large one could fill.
_MOST_HELD_BYTES = 2**28


@dataclass(frozen=True)
class _Held:
    """A checkpoint that is not written yet."""

    path: Path
    state: dict[str, Any]
    history: History


class Saver:
    """Every process resumes, together with the others. The first alone saves, which the others need not know of."""

    learner: Learner
    history: History
    clock: TrainingClock
    trainer: RunTrainer
    checkpoints: Checkpoints
    base: BaseWeights
    most_seconds: float
    """How long the run may go on without a write."""
    listener: Listener
    """Writes the record that goes with a boundary's checkpoint."""

    def __init__(
        self, learner: Learner, clock: TrainingClock, trainer: RunTrainer, folder: Path, most_seconds: float
    ) -> None:
        self.learner = learner
        self.history = clock.history
        self.clock = clock
        self.trainer = trainer
        self.checkpoints = Checkpoints(folder)
        self.base = BaseWeights(folder, learner.given_weights, learner.spec.device)
        self.most_seconds = most_seconds
        self.listener = Listener()
        self._held: list[_Held] = []
        self._written_at = time.perf_counter()
        self._written_stages = 0
        self._written_bytes = 0
        self._trained_before_task = 0.0
        self._resumes_stage: int | None = None
        self._interrupted: dict[str, Any] | None = None

    # Saving

    def is_due(self) -> bool:
        """Whether a checkpoint that is taken now should be written at once."""
        stages = len(self.history.steps)
        return (
            stages <= STAGES_ALWAYS_WRITTEN
            or stages == self.learner.spec.n_tasks
            or stages >= GROWTH_BETWEEN_WRITES * self._written_stages
            or self.history.train_seconds - self._trained_before_task >= LONG_TASK_SECONDS
            or time.perf_counter() - self._written_at >= self.most_seconds
            or self._written_bytes > _MOST_HELD_BYTES
        )

    def after_task(self, write: bool) -> None:
        self._trained_before_task = self.history.train_seconds
        if not self.trainer.ranks.is_first:
            return
        path = self.checkpoints.boundary
        if write:
            self._write(path, self._state(), self.history)
            self._held = []
        else:
            self._held = [self._copy(path, self._state())]

    def after_phase(self, fit: Fit) -> None:
        if not self.trainer.ranks.is_first:
            return
        self.clock.read()
        path = self.checkpoints.after_phase(fit.number)
        state = self._state() | {"globals": global_state(self.learner.spec.device)}
        if self.is_due():
            self._write_held()
            self._write(path, state, self.history)
        else:
            self._held.append(self._copy(path, state))

    def within_phase(self, fit: Fit) -> None:
        if not self.trainer.ranks.is_first:
            return
        self.clock.read()
        self._write_held()
        state = self._state() | {"fit": fit.state_dict(), "globals": global_state(self.learner.spec.device)}
        self._write(self.checkpoints.within, state, self.history)

    @contextmanager
    def losing_nothing(self) -> Iterator[None]:
        """Writes what is held if an error or a signal ends the block."""
        try:
            yield
        except BaseException:
            with suppress(UserError):  # On a full disk, the first error is the one to report.
                self._write_held()
            raise

    @property
    def _scaler(self) -> Any:
        return getattr(self.trainer.trainer.precision_plugin, "scaler", None)

    def _state(self) -> dict[str, Any]:
        state = self.base.left_out_of({"learner": self.learner.state_dict()})
        if self._scaler is not None:
            state["scaler"] = self._scaler.state_dict()
        return state

    def _copy(self, path: Path, state: dict[str, Any]) -> _Held:
        return _Held(path, replace_parts(state, is_tensor, Tensor.clone), self.history.copy())

    def _write_held(self) -> None:
        while self._held:
            held = self._held[0]
            if held.path == self.checkpoints.boundary:
                # This may be in mid-task, where a metric plugin must not draw from the training's generators.
                with globals_preserved(self.learner.spec.device):
                    self.listener.on_record(held.history)
            self._write(held.path, held.state, held.history)
            del self._held[0]

    def _write(self, path: Path, state: dict[str, Any], history: History) -> None:
        self.checkpoints.save(path, state | {"history": history.state_dict(), "spec": self.learner.spec.plain()})
        self._written_at = time.perf_counter()
        self._written_stages = len(history.steps)
        self._written_bytes = sum(tensor.nbytes for tensor in tensors_in(state["learner"]))

    # Resuming

    def restore(self) -> None:
        """Go back to the last boundary. The task after it begins again, and `resume` then finds its place."""
        boundary = self._load(self.checkpoints.boundary)
        if boundary is not None:
            self._take(boundary)
        self._resumes_stage = len(self.history.steps)
        self._written_stages = len(self.history.steps)
        self._trained_before_task = self.history.train_seconds
        self._interrupted = self._load(self.checkpoints.within)

    def resume(self, fit: Fit) -> bool:
        """Bring the learner to where a checkpoint left this phase, if one did. Returns whether that was its end."""
        if fit.task.index != self._resumes_stage:
            return False
        ended = self._load(self.checkpoints.after_phase(fit.number))
        state = ended or self._interrupted
        if state is None or state["learner"]["stage"] != fit.task.index:
            return False
        if ended is None:
            if state["fit"]["phase"] != fit.number:
                return False
            fit.load_state_dict(state["fit"])
            self._interrupted = None
        self._take(state)
        self.clock.start()
        set_global_state(state["globals"], self.learner.spec.device)
        return ended is not None

    def _load(self, path: Path) -> dict[str, Any] | None:
        ranks = self.trainer.ranks
        device = self.learner.spec.device
        state = self.checkpoints.load(path, device) if ranks.is_first else None
        if state is not None:
            self.base.continue_from(state)
        return ranks.state_from_first(state, device)

    def _take(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.history.load_state_dict(state["history"])
        self._written_bytes = sum(tensor.nbytes for tensor in tensors_in(state["learner"]))
        if self._scaler is not None and "scaler" in state:
            self._scaler.load_state_dict(state["scaler"])
