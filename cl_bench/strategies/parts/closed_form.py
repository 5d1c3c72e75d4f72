"""What the methods that take no gradient steps have in common."""

from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Strategy, Task
from cl_bench.strategies.parts.statistics import ClassStatistics, features_of, require_square_fits


class ClosedForm(Strategy):
    """A linear classifier on the backbone's fixed features, solved from running sums.

    Sums do not depend on order, so the result after the last task is that of training on all at once.
    """

    roles = frozenset({"closed_form"})
    second_moment = True
    solution: tuple[Tensor, Tensor] | None = None

    def solve(self, statistics: ClassStatistics) -> tuple[Tensor, Tensor]:
        """The weights, a row per output, and the biases."""
        raise NotImplementedError

    def setup(self, model: Classifier, spec: Spec) -> None:
        if self.second_moment:
            require_square_fits(model.n_features, self.name)
        if model.pretrained:
            model.cache_features()  # Training samples come once, and test samples at every stage.
        self.statistics = ClassStatistics(spec.n_outputs, model.n_features, spec.device, self.second_moment)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        for features, batch in features_of(model, data, cached=False):
            self.statistics.add(features, batch.y, task.weigh(batch).weight)
        self.solution = self.solve(self.statistics)
        return data[:0]

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        if self.solution is None:
            return model(x, task_id)
        return self.statistics.scores(model.features(x), *self.solution)
