"""The diagonal of the Fisher information."""

from functools import partial

import numpy as np
from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.objectives import FisherKind
from cl_bench.scenarios import Samples
from cl_bench.strategies.parts.sensitivity import gradient_moment


def fisher_diagonal(model: Classifier, data: Samples, kind: FisherKind, rng: np.random.Generator) -> dict[str, Tensor]:
    """The mean over samples of `(d log p(y|x) / dw)^2`, squared per sample and never per batch.

    `exact` takes the expectation over y under the model, `sampled` draws one y from the model, and
    `empirical` uses the true y.
    """
    directions = partial(model.objective.fisher_directions, kind=kind, rng=rng)
    return gradient_moment(model, data, directions, power=2)
