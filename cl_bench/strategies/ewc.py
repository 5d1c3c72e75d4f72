from pydantic import NonNegativeFloat, PositiveInt

from cl_bench.models import Classifier
from cl_bench.objectives import FisherKind
from cl_bench.options import Fraction, checked
from cl_bench.strategies.base import Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.fisher import fisher_diagonal
from cl_bench.strategies.parts.penalty import QuadraticPenalty


class EWC(QuadraticPenalty):
    """Elastic weight consolidation: ties weights to their old values by their Fisher information.

    Kirkpatrick et al. 2017, "Overcoming catastrophic forgetting in neural networks". With a `decay`, it is
    the online EWC of Schwarz et al. 2018. `samples` limits the Fisher to a random subset of each task.

    Departs from the paper: by default the Fisher is exact, over the whole task, and not sampled.
    """

    strength = Default(1e4)

    @checked
    def __init__(
        self,
        strength: NonNegativeFloat | None = None,
        fisher: FisherKind = "exact",
        decay: Fraction | None = None,
        samples: PositiveInt | None = None,
    ) -> None:
        super().__init__(strength)
        self.fisher = fisher
        self.decay = decay
        self.samples = samples

    def end_task(self, model: Classifier, task: Task) -> None:
        data = task.train.sample(self.samples, self.rng)
        self.consolidate(model, fisher_diagonal(model, data, self.fisher, self.rng), self.decay)
