from pydantic import PositiveInt

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.strategies.base import Step
from cl_bench.strategies.parts.projection import Projecting, add_to_gradients, dot


class AGEM(Projecting):
    """Averaged GEM: drops the part of the gradient that would raise the loss on a remembered batch.

    Chaudhry et al. 2019, "Efficient lifelong learning with A-GEM". The gradient is projected before the
    optimiser sees it, so the constraint is exact for the step only under plain SGD.
    """

    trains_all_outputs = True

    @checked
    def __init__(self, capacity: PositiveInt = 500, batch_size: PositiveInt = 128) -> None:
        super().__init__(capacity)
        self.batch_size = batch_size

    def before_update(self, model: Classifier, step: Step) -> None:
        if self.memory:
            reference = self.gradient_on(model, self.memory.sample(self.batch_size, self.rng))
            conflict = dot(self.proposed(), reference).clamp(max=0) / dot(reference, reference).clamp(min=1e-30)
            add_to_gradients([reference], -conflict[None])
