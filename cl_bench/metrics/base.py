"""The interface of a metric plugin."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cl_bench.options import Configurable

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from matplotlib.figure import Figure
    from torch import Tensor

    from cl_bench.metrics.quantity import Quantity
    from cl_bench.models import Classifier
    from cl_bench.scenarios import TaskSequence
    from cl_bench.strategies import Strategy


@dataclass(frozen=True)
class Stage:
    """The state after training on task `index`. The arrays cover each task's test samples. Read only."""

    index: int
    targets: list[np.ndarray]
    """For each task, the output that each sample should get."""
    predictions: Sequence[np.ndarray]
    """For each task, the output that was chosen. A task that was not evaluated is predicted when it is read."""
    groups: list[np.ndarray]
    """For each task, each sample's number among the history's `group_names`."""
    model: Classifier
    strategy: Strategy
    """All of the run's as one. Its `members` has each by name."""
    sequence: TaskSequence
    scores: Callable[[Tensor, int], Tensor]
    """The learner's scores for raw inputs of a task, as evaluation uses them."""
    weights_before: dict[str, Tensor]
    """The model's state before this task, if the metric sets `needs_weights_before`."""
    earlier: list[Any] = field(default_factory=list)
    """What this metric measured at the earlier stages."""


@dataclass
class History:
    """A run so far, as plain data. Lists have an entry per stage, which is None where it was skipped."""

    setting: str
    group_names: list[str]
    binary_groups: bool
    """Whether there are two outputs and the data brings its own groups."""
    untrained: list[float] | None = None
    """Each task's accuracy before any training; None in the class setting."""
    accuracies: list[list[float | None]] = field(default_factory=list)
    """For each stage, each task's accuracy; None where it was not evaluated."""
    steps: list[int] = field(default_factory=list)
    trained_parameters: list[int] = field(default_factory=list)
    train_seconds: float = 0.0
    eval_seconds: float = 0.0
    losses: list[dict[str, float]] = field(default_factory=list)
    """The logged training steps: `step`, `task`, `loss` and each term of it."""
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    """With `train.eval_every`: each evaluation's `step`, and its `accuracies` on the tasks seen by then."""
    summaries: list[dict[str, Any]] = field(default_factory=list)
    """The metrics as they stood after each stage."""
    measured_by: dict[str, str] = field(default_factory=dict)
    """The plugin that reported each metric of the latest summary."""
    measurements: dict[str, list[Any]] = field(default_factory=dict)
    test_sizes: list[int] = field(default_factory=list)
    """The number of test samples in each task."""
    _columns: list[np.ndarray] = field(default_factory=list, init=False, repr=False, compare=False)
    """The `accuracies` that have been made arrays already."""

    @property
    def matrix(self) -> np.ndarray:
        """(tasks, stages so far), with NaN in the stages that were skipped."""
        self._columns += [np.array(column, dtype=float) for column in self.accuracies[len(self._columns) :]]
        return np.array(self._columns, dtype=float).T

    def was_skipped(self, stage: int) -> bool:
        """Whether the strategy skipped that stage, which then has no results."""
        return self.accuracies[stage][0] is None

    def copy(self) -> History:
        """The run as it is now. The copy shares the lists' entries, which never change."""
        values = {name: copy.copy(value) for name, value in self.state_dict().items()}
        values["measurements"] = {name: list(stages) for name, stages in self.measurements.items()}
        return replace(self, **values)

    def state_dict(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self) if one.init}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._columns = []


class Metric(Configurable):
    """A metric keeps no state: the run stores what `measure` returns, and so it resumes without extra code.

    >>> from cl_bench.metrics import Quantity
    >>> class WorstTask(Metric):
    ...     quantities = {"worst_task_accuracy": Quantity("higher", "rate")}
    ...
    ...     def summarise(self, history, measurements):
    ...         return {"worst_task_accuracy": history.matrix[: len(measurements), -1].min()}
    """

    needs_weights_before = False
    quantities: Mapping[str, Quantity] = {}
    """The direction and the unit of each entry that `summarise` gives. Tuning reads them before any run."""

    @property
    def name(self) -> str:
        return self.default_name()

    def measure(self, stage: Stage) -> Any:
        """Numbers, arrays, lists and dicts that describe one stage. They come back as JSON would hold them."""

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        """Entries for the record's `metrics`. Called after every stage; use None for what is undefined."""
        return {}

    def declare(self, history: History) -> Mapping[str, Quantity]:
        """The `quantities` that this run's record keeps. Override it where a unit depends on the run."""
        return self.quantities

    def describe(self, history: History, measurements: list[Any]) -> dict[str, Any]:
        """Further top-level sections of the record. Called whenever the record is written."""
        return {}

    def curve_points(self, history: History, measurement: Any) -> dict[str, dict[str, float | None]]:
        """By the name of a curve in W&B, its values at the stage of that measurement."""
        return {}

    def draw(self, figure: Figure, record: dict[str, Any]) -> None:
        """Draw on a matplotlib figure, from the finished record. It is saved under the metric's name."""
