"""What a model is trained for. The loop and the strategies take the loss, the prediction and the score from here."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

FisherKind = Literal["exact", "empirical", "sampled"]

MASKED = -(2.0**13)
"""The logit of an output that is not on offer.

Its probability underflows to exactly 0, it is exact in half precision, and unlike minus infinity it leaves
distillation losses finite.
"""


class Objective(ABC):
    """A loss, a way to predict from the model's outputs, and a score for those predictions.

    `outputs` is always (samples, outputs): logits, for a classifier.
    """

    score_name: ClassVar[str]
    """What `score` measures, as in Lightning's `val_accuracy`."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, reduction: Literal["mean", "none"] = "mean") -> Tensor:
        """The negative log-likelihood of the targets: its mean, or a value per sample."""

    @abstractmethod
    def predict(self, outputs: Tensor, offered: Tensor) -> Tensor:
        """A prediction per sample. `outputs` has only the columns on offer, and `offered` has their numbers."""

    @abstractmethod
    def score(self, predictions: np.ndarray, targets: np.ndarray) -> float:
        """A task's entry in the matrix."""

    @abstractmethod
    def fisher_directions(
        self, outputs: Tensor, targets: Tensor, kind: FisherKind, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """Vectors like `outputs`, whose outer products sum to each sample's Fisher information about its outputs.

        `exact` takes the expectation over the model's own targets, `sampled` draws one of them, and `empirical`
        uses the true one.
        """


@dataclass(frozen=True)
class Classification(Objective):
    """Cross-entropy, the highest output, and accuracy."""

    score_name = "accuracy"

    def loss(self, outputs: Tensor, targets: Tensor, reduction: Literal["mean", "none"] = "mean") -> Tensor:
        return cross_entropy(outputs, targets, reduction=reduction)

    def predict(self, outputs: Tensor, offered: Tensor) -> Tensor:
        return offered[outputs.max(1).indices]

    def score(self, predictions: np.ndarray, targets: np.ndarray) -> float:
        return int(np.count_nonzero(predictions == targets)) / len(targets)

    def fisher_directions(
        self, outputs: Tensor, targets: Tensor, kind: FisherKind, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        p = outputs.softmax(1)
        if kind == "exact":
            offered = (outputs != MASKED).any(0).nonzero().flatten()
            yield from _covariance_factor(p, offered.tolist())
            return
        if kind == "sampled":
            noise = torch.from_numpy(rng.gumbel(size=tuple(p.shape)))
            targets = (outputs + noise.to(outputs.dtype).to(outputs.device)).argmax(1)
        yield one_hot(targets, p.shape[1]) - p


def _covariance_factor(p: Tensor, outputs: list[int]) -> Iterator[Tensor]:
    """Vectors whose outer products sum to `diag(p) - p p^T`, the covariance of the score `onehot(y) - p`.

    These are the columns of its Cholesky factor: one fewer than the classes, so a task of two classes
    takes one backward pass. Each asks "this class, or one of those after it?".
    """
    later = p.clone()
    tiny = torch.finfo(p.dtype).tiny
    for output in outputs[:-1]:
        later[:, output] = 0
        this = p[:, output, None]
        rest = later.sum(1, keepdim=True).clamp(min=tiny)
        direction = -later / rest
        direction[:, output] = 1
        yield direction * (this * rest / (this + rest)).sqrt()
