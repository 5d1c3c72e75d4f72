"""Tells which task a sample belongs to, from stored statistics of its features."""

from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.parts.statistics import ClassStatistics, features_of, require_square_fits
from cl_bench.strategies.state import Stateful

# Small, as a backbone trained on one task keeps what tells the others apart in its faintest directions.
SHRINKAGE = 1e-4


class Router(Stateful):
    """Linear discriminant analysis over every (task, class) pair; the best pair names the task.

    Every sample is scored on its own, so its route never depends on the rest of the batch.
    """

    transient = ("pair_of", "task_of")

    def __init__(self, spec: Spec, n_features: int) -> None:
        require_square_fits(n_features, f"The router of the {spec.setting} setting")
        self.pair_of = spec.task_mask.flatten().cumsum(0).view_as(spec.task_mask) - 1
        self.task_of = spec.task_mask.nonzero()[:, 0]
        self.statistics = ClassStatistics(len(self.task_of), n_features, spec.device)

    def learn(self, model: Classifier, data: Samples) -> None:
        """Take in a task, by the features that the first expert gives it."""
        for features, batch in features_of(model, data, task=0):
            self.statistics.add(features, self.pair_of[batch.task, batch.y])
        self.weight, self.bias = self.statistics.discriminant(SHRINKAGE)

    def route(self, features: Tensor) -> Tensor:
        return self.task_of[self.statistics.scores(features, self.weight, self.bias).argmax(1)]
