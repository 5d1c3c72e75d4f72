"""Linear classifiers: one step per label, or a new fit on the latest labels."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.special import expit

from cl_bench.errors import ConfigError
from cl_bench.online import importance
from cl_bench.online.learners.base import Experience, Learner
from cl_bench.online.learners.experts import softmax
from cl_bench.online.regression import fit_logistic
from cl_bench.options import checked


class _Linear(Learner):
    plays = ("classification",)

    def start(self) -> None:
        self.weights = np.zeros((self.stream.repeats, self.stream.outputs, self.stream.width))
        self.link = expit if self.stream.outputs == 1 else softmax

    def act(self, context: Any) -> np.ndarray:
        return self.link(np.matvec(self.weights, context))


class Logistic(_Linear):
    """Online logistic regression: one gradient step on each label's log loss."""

    boost: np.ndarray

    @checked
    def __init__(self, step: PositiveFloat = 0.05) -> None:
        self.step = step

    def start(self) -> None:
        super().start()
        self.boost = np.ones((self.stream.repeats, 1))
        self.unanswered = 0

    def act(self, context: Any) -> np.ndarray:
        self.unanswered += 1
        return self.link(np.matvec(self.weights, context))

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        self.unanswered -= 1
        # A late label is set against today's prediction: steps from stale ones overshoot.
        error = feedback - (super().act(context) if self.unanswered else action)
        error *= self.boost * self.step
        self.weights += error[:, :, None] * context[:, None]


class WindowRefit(_Linear):
    """Logistic regression, fitted anew on the latest `window` labels once in `every` rounds.

    With a `weighting`, the window's samples are weighted towards the latest `every` inputs, whose labels may
    be still to come. `forecasts` holds the error that the window then predicts, with and without weights.
    """

    @checked
    def __init__(
        self,
        window: PositiveInt = 300,
        every: PositiveInt = 100,
        weighting: Literal["none", "exact", "discriminator", "kmm", "label_shift"] = "none",
        clip: PositiveFloat = 10.0,
    ) -> None:
        self.window, self.every, self.weighting, self.clip = window, every, weighting, clip

    def start(self) -> None:
        super().start()
        self.labelled: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=self.window)
        self.inputs: deque[np.ndarray] = deque(maxlen=self.every)
        self.now = self.labels_seen = 0
        self.valid_from = np.zeros((self.stream.repeats, 1))
        self.forecasts: dict[str, np.ndarray] = {}
        sample = np.zeros((1, 1, self.stream.width))
        if self.weighting == "exact" and self.stream.log_density(sample, sample, np.zeros(1)) is None:
            raise ConfigError("weighting=exact needs a stream that knows its density: covariate_shift or label_shift.")

    def act(self, context: Any) -> np.ndarray:
        self.inputs.append(context)
        # While labels are few, each doubling of them is worth a fit too.
        if self.labelled and (
            self.now % self.every == 0 or (self.labels_seen < self.every and self.labels_seen.bit_count() == 1)
        ):
            self._refit()
        self.now += 1
        return super().act(context)

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        self.labelled.append((context, feedback))
        self.labels_seen += 1

    def relearn(self, repeats: np.ndarray, recent: Iterable[Experience] = ()) -> None:
        self.valid_from[repeats] = self.labels_seen - len(list(recent))
        if self.labelled:
            earlier = self.weights
            self._refit()
            self.weights = np.where(repeats[:, None, None], self.weights, earlier)

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return fit_logistic(x[:, None], y.mT, weights[:, None])

    def _refit(self) -> None:
        x, y = (np.stack(column, axis=1) for column in zip(*self.labelled, strict=True))
        times = np.arange(self.labels_seen - len(self.labelled), self.labels_seen)
        valid = (times >= self.valid_from).astype(float)
        self.weights = self._fit(x, y, valid)
        if self.weighting == "none" or len(self.inputs) < self.every or len(self.labelled) < self.every:
            return
        weights = valid * importance.clipped(self._ratios(x, y, times), self.clip)
        self.weights = self._fit(x, y, weights)
        errors = self.stream.loss(self.link(x @ self.weights.mT), y, x)
        self.forecasts = {
            "unweighted_estimate": importance.weighted_mean(errors, valid),
            "weighted_estimate": importance.weighted_mean(errors, weights),
            "effective_sample_size": importance.effective_sample_size(weights),
        }

    def _ratios(self, x: np.ndarray, y: np.ndarray, times: np.ndarray) -> np.ndarray:
        latest = np.stack(self.inputs, axis=1)
        if self.weighting == "exact":
            return np.exp(
                self.stream.log_density(x, y, np.full_like(times, self.now)) - self.stream.log_density(x, y, times)
            )
        if self.weighting == "label_shift":
            columns = y, self.link(x @ self.weights.mT), self.link(latest @ self.weights.mT)
            return importance.label_shift_weights(
                *(np.concatenate([1 - p, p], -1) if p.shape[-1] == 1 else p for p in columns)
            )
        estimate = importance.kmm_weights if self.weighting == "kmm" else importance.discriminator_weights
        return estimate(x[..., :-1], latest[..., :-1])
