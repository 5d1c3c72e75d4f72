"""What the methods that learn from their own earlier self have in common."""

from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.strategies.base import Strategy, Task


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """The mean cross-entropy from the teacher's softened probabilities to the student's (Hinton et al. 2015).

    The classes are on the last axis. The loss is not multiplied by the square of the temperature.
    """
    # In half precision, a masked logit over a low temperature would overflow.
    targets = (teacher_logits.float() / temperature).softmax(-1)
    log_probabilities = (logits.float() / temperature).log_softmax(-1)
    return -(targets * log_probabilities).sum(-1).mean()


class Distilling(Strategy):
    """Keeps `teacher`, a fixed copy of the model as the last task left it."""

    needs = frozenset({"boundaries"})
    teacher: Classifier | None = None

    def end_task(self, model: Classifier, task: Task) -> None:
        self.teacher = model.snapshot()
