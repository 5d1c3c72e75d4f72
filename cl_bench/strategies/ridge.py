import torch
from pydantic import PositiveFloat
from torch import Tensor

from cl_bench.options import checked
from cl_bench.strategies.parts.closed_form import ClosedForm
from cl_bench.strategies.parts.statistics import ClassStatistics


class Ridge(ClosedForm):
    """Ridge regression from fixed features to one-hot labels.

    The classifier of McDonnell et al. 2023, "RanPAC: random projections and pre-trained models for
    continual learning".

    Departs from the paper: there is an intercept, and the penalty is `strength` times the features' mean
    variance, so that their scale does not matter.
    """

    scores_are_logits = False

    @checked
    def __init__(self, strength: PositiveFloat = 30.0) -> None:
        self.strength = strength

    def solve(self, statistics: ClassStatistics) -> tuple[Tensor, Tensor]:
        counts, total = statistics.counts, statistics.sums.sum(0)
        mean = total / counts.sum()
        scatter = torch.addr(statistics.products, total, mean, alpha=-1)
        scatter.diagonal().add_(self.strength * (scatter.diagonal().mean() / counts.sum()).clamp(min=1e-12))
        weight = torch.linalg.solve(scatter, (statistics.sums - counts.outer(mean)).T).T
        return weight, counts / counts.sum() - weight @ mean
