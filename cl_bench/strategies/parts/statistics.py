"""Running sums of features, from which class means and linear classifiers follow in any order of arrival."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

from cl_bench.doubles import back_on, device_for_doubles
from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.models.sharding import sharded
from cl_bench.scenarios import Batch, Samples
from cl_bench.strategies.state import Stateful

# Each update of the outer products passes over a large matrix, so it should take in many rows.
_ROWS_PER_SUM = 2048
_BLOCK = 512
MAX_FEATURES = 16384


def require_square_fits(n_features: int, owner: str) -> None:
    if n_features > MAX_FEATURES:
        raise ConfigError(
            f"{owner} keeps a square matrix of the features; the model has {n_features:,}, "
            f"and the limit is {MAX_FEATURES:,}."
        )


class ClassStatistics(Stateful):
    """Per class a count and a sum; over all classes, the sum of outer products. In double precision."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    def __init__(self, n_classes: int, n_features: int, device: torch.device, second_moment: bool = True) -> None:
        self.counts = torch.zeros(n_classes, dtype=torch.float64, device=device_for_doubles(device))
        self.sums = self.counts.new_zeros(n_classes, n_features)
        self.products = self.counts.new_zeros((n_features, n_features) if second_moment else (0, 0))

    def add(self, features: Tensor, classes: Tensor, weight: Tensor | None = None) -> None:
        # In single precision, the products' rounding outweighs a small penalty when samples are few.
        features = self._beside_sums(features)
        classes = classes.to(self.sums.device)
        shares = features.new_ones(len(classes)) if weight is None else self._beside_sums(weight)
        weighted = features if weight is None else features * shares[:, None]
        # Not `bincount`, which with weights has no deterministic form on CUDA.
        self.counts.index_add_(0, classes, shares)
        self.sums.index_add_(0, classes, weighted)
        if self.products.numel():
            self._add_products(weighted, features)

    def _beside_sums(self, values: Tensor) -> Tensor:
        """The sums of a run that began on MPS stay on the CPU, wherever it goes on."""
        return values.to(self.sums.device).double()

    def _add_products(self, weighted: Tensor, features: Tensor) -> None:
        """The matrix is symmetric, so only the blocks from its diagonal on are computed."""
        for start in range(0, features.shape[1], _BLOCK):
            block = weighted[:, start : start + _BLOCK].T @ features[:, start:]
            self.products[start : start + _BLOCK, start:] += block
            self.products[start + _BLOCK :, start : start + _BLOCK] += block[:, _BLOCK:].T

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1e-12).unsqueeze(1)

    def covariance(self, shrinkage: float) -> Tensor:
        """The pooled within-class covariance, moved by `shrinkage` towards its mean variance."""
        within = (self.products - self.means.T @ self.sums) / self.counts.sum().clamp(min=1)
        variance = within.diagonal().mean().clamp(min=1e-12)
        within *= 1 - shrinkage
        within.diagonal().add_(shrinkage * variance)
        return within

    def discriminant(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """Weights and biases of linear discriminant analysis, with equal priors."""
        weight = torch.linalg.solve(self.covariance(shrinkage), self.means.T).T
        return weight, -0.5 * (weight * self.means).sum(1)

    def scores(self, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """A linear classifier's scores, with the classes that have no samples below all others."""
        scores = back_on(linear(self._beside_sums(features), weight, bias), features.device)
        unseen = (self.counts == 0).to(features.device)
        return scores.masked_fill_(unseen, torch.finfo(scores.dtype).min)


def features_of(
    model: Classifier, data: Samples, task: int | None = None, cached: bool = True
) -> Iterator[tuple[Tensor, Batch]]:
    """The backbone's features in evaluation mode, batch by batch, without augmentation. `task` picks an expert."""
    compute = partial(model.features, cached=cached)
    for batch in data.batches(max(_ROWS_PER_SUM, model.rows_per_pass)):
        with model.evaluating(), torch.no_grad():
            features = torch.cat([sharded(compute, x, task) for x in batch.x.split(model.rows_per_pass)])
        yield features, batch
