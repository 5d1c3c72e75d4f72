import torch
from pydantic import NonNegativeFloat

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Samples
from cl_bench.strategies.base import Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.penalty import QuadraticPenalty


class L2(QuadraticPenalty):
    """Ties every weight equally to its value after the last task.

    The baseline of Kirkpatrick et al. 2017: EWC with every importance 1. Heads still to come are left free.
    """

    strength = Default(0.1)

    @checked
    def __init__(self, strength: NonNegativeFloat | None = None) -> None:
        super().__init__(strength)

    def end_task(self, model: Classifier, task: Task) -> None:
        used = self.importance.keys() | weights_reached(model, task.train)
        self.consolidate(
            model, {name: torch.ones_like(w) for name, w in model.trainable().items() if name in used}, decay=0
        )


def weights_reached(model: Classifier, data: Samples) -> set[str]:
    weights, batch = model.trainable(), data[:1].load()
    gradients = torch.autograd.grad(model(batch.x, batch.task_id).sum(), list(weights.values()), allow_unused=True)
    return {name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None}
