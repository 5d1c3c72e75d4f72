"""Tells which task a sample belongs to, from stored statistics of its features."""

import torch
from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.parts.statistics import ClassStatistics, features_of
from cl_bench.strategies.state import Stateful

SHRINKAGE = 0.01


class Router(Stateful):
    """Models each task's classes as Gaussians with one covariance, and picks the likeliest class's task.

    Every sample is scored on its own, so its route never depends on the rest of the batch.
    """

    def __init__(self, spec: Spec) -> None:
        self.n_outputs = spec.n_outputs
        self.whitenings: list[Tensor] = []
        self.centres: list[Tensor] = []

    def learn(self, model: Classifier, data: Samples) -> None:
        """Add the next task."""
        statistics = ClassStatistics(self.n_outputs, model.n_features, data.tags.device)
        for features, batch in features_of(model, data):
            statistics.add(features, batch.y)
        whitening = torch.linalg.cholesky(statistics.covariance(SHRINKAGE)).inverse().T
        self.whitenings.append(whitening.float())
        self.centres.append((statistics.means[statistics.counts > 0] @ whitening).float())

    def route(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            log_likelihoods = [
                whitening.diagonal().log().sum()
                - torch.cdist(features.float() @ whitening, centres).amin(1).square() / 2
                for whitening, centres in zip(self.whitenings, self.centres, strict=True)
            ]
        return torch.stack(log_likelihoods).argmax(0)
