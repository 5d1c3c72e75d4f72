from collections.abc import Iterator

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cl_bench.models import MASKED, Classifier
from cl_bench.options import checked
from cl_bench.strategies.base import Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.penalty import QuadraticPenalty
from cl_bench.strategies.parts.sensitivity import gradient_moment


class MAS(QuadraticPenalty):
    """Memory aware synapses: a weight's importance is how much it sways the length of the output.

    Aljundi et al. 2018, "Memory aware synapses: learning what (not) to forget". `strength` is their
    lambda, with no factor of one half. `samples` limits the estimate to a random subset of each task.
    """

    strength = Default(0.1)
    factor = 2

    @checked
    def __init__(self, strength: NonNegativeFloat | None = None, samples: PositiveInt | None = None) -> None:
        super().__init__(strength)
        self.samples = samples

    def end_task(self, model: Classifier, task: Task) -> None:
        data = task.train.sample(self.samples, self.rng)
        self.consolidate(model, gradient_moment(model, data, _squared_length, power=1), decay=1)


def _squared_length(logits: Tensor, targets: Tensor) -> Iterator[Tensor]:
    """The gradient of the logits' squared norm."""
    yield 2 * logits * (logits != MASKED)
