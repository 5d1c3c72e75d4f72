"""What the methods that learn from their own earlier self have in common."""

from cl_bench.models import Classifier
from cl_bench.strategies.base import Strategy, Task


class Distilling(Strategy):
    """Keeps `teacher`, a fixed copy of the model as the last task left it."""

    needs = frozenset({"boundaries"})
    teacher: Classifier | None = None

    def end_task(self, model: Classifier, task: Task) -> None:
        self.teacher = model.snapshot()
