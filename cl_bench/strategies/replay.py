from typing import Literal

from pydantic import PositiveInt

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Batch
from cl_bench.strategies.base import Step, Strategy, Task
from cl_bench.strategies.parts.admission import Policy
from cl_bench.strategies.parts.memory import Memory


class Replay(Strategy):
    """Experience replay: each batch is joined by samples from a small memory.

    Chaudhry et al. 2019, "On tiny episodic memories in continual learning". `batch_size` is the number of
    replayed samples; by default, as many as there are new ones.
    """

    roles = frozenset({"rehearses"})

    @checked
    def __init__(
        self,
        capacity: PositiveInt = 500,
        batch_size: PositiveInt | None = None,
        memory: Policy = "reservoir",
        fill: Literal["step", "task_end"] = "step",
    ) -> None:
        self.memory = Memory(capacity, memory)
        self.batch_size = batch_size
        self.fill = fill
        if memory == "task_balanced" or fill == "task_end":
            self.needs = frozenset({"boundaries"})

    def prepare_batch(self, batch: Batch) -> Batch:
        if not self.memory:
            return batch
        return batch.join(self.memory.sample(self.batch_size or self.spec.batch_size, self.rng))

    def after_update(self, model: Classifier, step: Step) -> None:
        if self.fill == "step" and step.first_pass:
            self.memory.offer(step.fresh, self.rng)

    def end_task(self, model: Classifier, task: Task) -> None:
        if self.fill == "task_end":
            self.memory.offer_all(task.train, self.rng)
