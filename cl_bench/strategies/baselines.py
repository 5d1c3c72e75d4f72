"""The lower and upper bounds that other methods are measured against."""

from cl_bench.models import Classifier
from cl_bench.scenarios import Samples
from cl_bench.strategies.base import Strategy, Task


class Naive(Strategy):
    """Plain training on each task in turn: the lower bound."""


class Cumulative(Strategy):
    """Goes on training on all the data so far: the upper bound at every stage."""

    needs = frozenset({"past_data"})
    roles = frozenset({"chooses_data"})

    def __init__(self) -> None:
        self.held_bytes = 0

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples | None:
        everything = Samples.concatenate([*task.past, data])
        self.held_bytes = len(everything) * everything.row_bytes + everything.tags.nbytes
        return everything

    def memory_bytes(self) -> int:
        return self.held_bytes


class Joint(Cumulative):
    """One fit on all tasks together: the usual upper bound. Only the last stage has results."""

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples | None:
        return super().begin_task(model, task, data) if task.index == self.spec.n_tasks - 1 else None
