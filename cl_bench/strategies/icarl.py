import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, one_hot

from cl_bench.models import MASKED, Classifier
from cl_bench.options import checked
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.parts.exemplars import WithExemplars
from cl_bench.strategies.parts.herding import unit_features


class ICaRL(WithExemplars):
    """Herded exemplars, distillation through sigmoids, and prediction by the nearest mean of exemplars.

    Rebuffi et al. 2017, "iCaRL: incremental classifier and representation learning". The classes seen so
    far share `capacity`, unless `per_class` fixes each one's part of it. By default there is room for that
    many of every class, or else for 500 in all. A `temperature` above 1 softens the teacher, as van de Ven
    et al. 2022 do.

    Departs from the paper, which has only the class setting: where a task reuses old outputs, its own
    samples are trained on their labels, and each task's classes have means of their own.
    """

    means: Tensor | None = None
    scores_are_logits = False

    @checked
    def __init__(
        self,
        capacity: PositiveInt | None = None,
        per_class: PositiveInt | None = None,
        temperature: PositiveFloat = 1.0,
    ) -> None:
        super().__init__(capacity, per_class, temperature)

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        spec = self.spec
        batch = step.batch
        now = step.task.index
        targets = one_hot(batch.y, spec.n_outputs).float()
        if self.teacher is not None:
            taught = spec.seen_mask[now - 1] & (~spec.task_mask[now] | (batch.task < now).unsqueeze(1))
            targets = torch.where(taught, (self.teacher(step.x, batch.task) / self.temperature).sigmoid(), targets)
        # A masked logit has target 0 and costs nothing.
        logits = step.logits.masked_fill(~spec.seen_mask[now], MASKED)
        return {"task": binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)}

    def end_task(self, model: Classifier, task: Task) -> None:
        super().end_task(model, task)
        exemplars = self.memory.contents()
        classes, index = (exemplars.task * self.spec.n_outputs + exemplars.y).unique(return_inverse=True)
        features = unit_features(model, exemplars.as_samples())
        self.means = normalize(features.new_zeros(len(classes), features.shape[1]).index_add_(0, index, features))
        self.output_of_mean = classes % self.spec.n_outputs

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        if self.means is None:
            return model(x, task_id)
        closeness = (normalize(model.features(x)) @ self.means.T).float()
        scores = closeness.new_full((len(x), self.spec.n_outputs), MASKED)
        return scores.scatter_reduce_(1, self.output_of_mean.expand_as(closeness), closeness, "amax")
