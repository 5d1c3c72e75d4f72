from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cl_bench.models import MASKED, Classifier
from cl_bench.models.heads import TaskHeads
from cl_bench.options import checked
from cl_bench.strategies.base import Step
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.distillation import Distilling, distillation_loss


class LwF(Distilling):
    """Learning without forgetting: on the new inputs, keep the old model's softened outputs.

    Li and Hoiem 2017, "Learning without forgetting". With `per_old_task`, each old task adds `strength` to
    the weight of distillation, as the paper's sum over old heads does. Under a shared head, `outputs`
    says whether the old classes' outputs are distilled, or all.

    Departs from the paper: there is no warm-up of the new head.
    """

    strength = Default(1.0)

    @checked
    def __init__(
        self,
        strength: NonNegativeFloat | None = None,
        temperature: PositiveFloat = 2.0,
        per_old_task: bool = True,
        outputs: Literal["old", "all"] = "old",
    ) -> None:
        self.strength = strength
        self.temperature = temperature
        self.per_old_task = per_old_task
        self.outputs = outputs

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        if self.teacher is None or not self.strength:
            return {}
        old_tasks = step.task.index
        targets = self._old_logits(self.teacher, self.teacher.features(step.x), old_tasks)
        logits = self._old_logits(model, step.features, old_tasks)
        weight = self.strength * (old_tasks if self.per_old_task else 1)
        return {"distillation": weight * distillation_loss(logits, targets, self.temperature)}

    def _old_logits(self, model: Classifier, features: Tensor, old_tasks: int) -> Tensor:
        if isinstance(model.head, TaskHeads):
            return model.head.by_task(features, old_tasks)
        logits = model.head(features)
        return logits if self.outputs == "all" else logits.masked_fill(~self.spec.seen_mask[old_tasks - 1], MASKED)
