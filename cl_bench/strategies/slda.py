from typing import Annotated

from pydantic import Field
from torch import Tensor

from cl_bench.options import checked
from cl_bench.strategies.parts.closed_form import ClosedForm
from cl_bench.strategies.parts.statistics import ClassStatistics


class SLDA(ClosedForm):
    """Streaming linear discriminant analysis on fixed features.

    Hayes and Kanan 2020, "Lifelong machine learning with deep streaming linear discriminant analysis".

    Departs from the paper: the covariance is exact, not a running estimate, and `shrinkage` moves it
    towards its mean variance, not towards 1, so that the features' scale does not matter.
    """

    @checked
    def __init__(self, shrinkage: Annotated[float, Field(gt=0, le=1)] = 0.01) -> None:
        self.shrinkage = shrinkage

    def solve(self, statistics: ClassStatistics) -> tuple[Tensor, Tensor]:
        return statistics.discriminant(self.shrinkage)
