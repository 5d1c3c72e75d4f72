from torch import Tensor

from cl_bench.strategies.parts.closed_form import ClosedForm
from cl_bench.strategies.parts.statistics import ClassStatistics


class NCM(ClosedForm):
    """Nearest class mean on fixed features.

    Mensink et al. 2013, "Distance-based image classification: generalizing to new classes at near-zero cost".

    Departs from the paper: the distance is Euclidean, with no learned metric.
    """

    second_moment = False
    scores_are_logits = False

    def solve(self, statistics: ClassStatistics) -> tuple[Tensor, Tensor]:
        return statistics.means, -statistics.means.square().sum(1) / 2
