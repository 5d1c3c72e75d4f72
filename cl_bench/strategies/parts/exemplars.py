"""What the methods that train on a task together with herded exemplars, under a teacher, have in common."""

from torch import Tensor

from cl_bench.models import MASKED, Classifier
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.distillation import Distilling, distillation_loss
from cl_bench.strategies.parts.herding import add_exemplars
from cl_bench.strategies.parts.memory import Memory


def _enough_room(strategy: "WithExemplars") -> int:
    classes = sum(map(len, strategy.spec.task_outputs))
    return max(500, classes) if strategy.per_class is None else strategy.per_class * classes


class WithExemplars(Distilling):
    """Pools each task's data with the exemplars of the earlier ones, and herds its own when it ends.

    The classes seen so far share `capacity`, unless `per_class` fixes each one's part of it. By default there is
    room for that many of every class, or else for 500 in all.
    """

    capacity = Default[int](_enough_room)
    roles = frozenset({"chooses_data", "replaces_loss"})
    memory: Memory

    def __init__(self, capacity: int | None, per_class: int | None, temperature: float) -> None:
        self.capacity = capacity
        self.per_class = per_class
        self.temperature = temperature

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.memory = Memory(self.capacity)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        return data.join(self.memory.contents()) if self.memory else data

    def end_task(self, model: Classifier, task: Task) -> None:
        super().end_task(model, task)
        add_exemplars(self.memory, model, task.train, self.per_class)


class DistillingOldClasses(WithExemplars):
    """Trains on (1 - λ) times the task loss plus λ times the distillation of the old classes, λ being their share.

    A class that the current task brings again counts as new, as it too has more samples than its exemplars.
    """

    settings = ("class",)

    def old_outputs(self, task: Task) -> Tensor:
        """A mask of the outputs that were seen earlier, and that the task does not use."""
        return self.spec.seen_mask[task.index] & ~self.spec.task_mask[task.index]

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        if self.teacher is None:
            return {}
        old = self.old_outputs(step.task)
        old_share = old.sum() / self.spec.seen_mask[step.task.index].sum()
        task_loss = self.spec.objective.loss(step.logits, step.batch.y, reduction="none")
        logits = step.logits.masked_fill(~old, MASKED)
        teacher_logits = self.teacher(step.x).masked_fill(~old, MASKED)
        return {
            "task": (1 - old_share) * task_loss,
            "distillation": old_share * distillation_loss(logits, teacher_logits, self.temperature),
        }
