"""The diagonal of the Fisher information."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from cl_bench.models import MASKED, Classifier
from cl_bench.scenarios import Samples
from cl_bench.strategies.parts.sensitivity import gradient_moment

FisherKind = Literal["exact", "empirical", "sampled"]


def fisher_diagonal(model: Classifier, data: Samples, kind: FisherKind, rng: np.random.Generator) -> dict[str, Tensor]:
    """The mean over samples of `(d log p(y|x) / dw)^2`, squared per sample and never per batch.

    `exact` takes the expectation over y under the model, `sampled` draws one y from the model, and
    `empirical` uses the true y.
    """

    def directions(logits: Tensor, y: Tensor) -> Iterator[Tensor]:
        p = logits.softmax(1)
        if kind == "exact":
            yield from _covariance_factor(p, (logits != MASKED).any(0).nonzero().flatten().tolist())
            return
        if kind == "sampled":
            y = (logits + torch.from_numpy(rng.gumbel(size=tuple(p.shape))).to(logits)).argmax(1)
        yield one_hot(y, p.shape[1]) - p

    return gradient_moment(model, data, directions, power=2)


def _covariance_factor(p: Tensor, outputs: list[int]) -> Iterator[Tensor]:
    """Vectors whose outer products sum to `diag(p) - p p^T`, the covariance of the score `onehot(y) - p`.

    These are the columns of its Cholesky factor: one fewer than the classes, so a task of two classes
    takes one backward pass. Each asks "this class, or one of those after it?".
    """
    later = p.clone()
    tiny = torch.finfo(p.dtype).tiny
    for output in outputs[:-1]:
        later[:, output] = 0
        this, rest = p[:, output, None], later.sum(1, keepdim=True).clamp(min=tiny)
        direction = -later / rest
        direction[:, output] = 1
        yield direction * (this * rest / (this + rest)).sqrt()
