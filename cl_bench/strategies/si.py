import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Samples
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.penalty import QuadraticPenalty


class SI(QuadraticPenalty):
    """Synaptic intelligence: a weight's importance is how much its moves lowered the loss.

    Zenke, Poole and Ganguli 2017, "Continual learning through synaptic intelligence". `strength` is their
    c, with no factor of one half, and `damping` their xi.

    Departs from the paper: the path integral uses the gradient of the whole loss, penalty included, as in
    van de Ven and Tolias 2019; and a negative contribution counts as 0, as it would repel the weight.
    """

    strength = Default(1000.0)
    factor = 2
    transient = ("weights",)

    @checked
    def __init__(self, strength: NonNegativeFloat | None = None, damping: PositiveFloat = 0.1) -> None:
        super().__init__(strength)
        self.damping = damping
        self.start: dict[str, Tensor] = {}
        self.previous: dict[str, Tensor] = {}
        self.path: dict[str, Tensor] = {}

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self.weights = model.trainable()
        return super().begin_task(model, task, data)

    @torch.no_grad()
    def before_update(self, model: Classifier, step: Step) -> None:
        super().before_update(model, step)
        for name, weight in self.weights.items():
            if weight.grad is None:
                continue
            if name not in self.path:
                self.start[name], self.previous[name] = weight.clone(), weight.clone()
                self.path[name] = torch.zeros_like(weight)
            self.previous[name].copy_(weight)

    @torch.no_grad()
    def after_update(self, model: Classifier, step: Step) -> None:
        for name, path in self.path.items():
            if (gradient := self.weights[name].grad) is not None:
                path.addcmul_(gradient, self.previous[name].sub_(self.weights[name]))

    @torch.no_grad()
    def end_task(self, model: Classifier, task: Task) -> None:
        importance = {
            name: path.clamp(min=0) / ((self.weights[name] - self.start[name]).square() + self.damping)
            for name, path in self.path.items()
        }
        self.consolidate(model, importance, decay=1)
        self.start, self.previous, self.path = {}, {}, {}
