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

    kept_on_reset = ("unanswered",)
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
        # Rings, so that a fit for a few repeats touches those alone.
        slots = min(self.window, self.stream.rounds)
        self.x = np.zeros((self.stream.repeats, slots, self.stream.width))
        self.y, self.times = np.zeros((self.stream.repeats, slots, self.stream.outputs)), np.zeros(slots, dtype=int)
        self.inputs: deque[np.ndarray] = deque(maxlen=self.every)
        self.now = self.labels_seen = 0
        self.valid_from = np.zeros(self.stream.repeats, dtype=int)
        self.few_labels_until = self.every
        self.forecasts: dict[str, np.ndarray] = {}
        sample = np.zeros((1, 1, self.stream.width))
        if self.weighting == "exact" and self.stream.log_density(sample, sample, np.zeros(1)) is None:
            raise ConfigError("weighting=exact needs a stream that knows its density: covariate_shift or label_shift.")

    def act(self, context: Any) -> np.ndarray:
        self.inputs.append(context)
        if self.labels_seen and self.now % self.every == 0:
            self.forecasts = self._refit(slice(None))
        elif self.labels_seen < self.few_labels_until:
            # While labels are few, at the start or after a reset, each doubling of them is worth a fit too.
            known = self.labels_seen - self.valid_from
            if (doubled := (known < self.every) & (np.bitwise_count(known) == 1)).any():
                self._refit(doubled)
        self.now += 1
        return super().act(context)

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        slot = self.labels_seen % len(self.times)
        self.x[:, slot], self.y[:, slot], self.times[slot] = context, feedback, self.labels_seen
        self.labels_seen += 1

    def relearn(self, repeats: np.ndarray, recent: Iterable[Experience] = ()) -> None:
        self.valid_from[repeats] = self.labels_seen - len(list(recent))
        self.few_labels_until = self.labels_seen + self.every
        self._refit(repeats)

    def _fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return fit_logistic(x[:, None], y.mT, weights[:, None])

    def _refit(self, repeats: np.ndarray | slice) -> dict[str, np.ndarray]:
        """Fits these repeats, and gives their forecasts."""
        filled = slice(self.labels_seen)
        x, y, times = self.x[repeats, filled], self.y[repeats, filled], self.times[filled]
        valid = (times >= self.valid_from[repeats, None]).astype(float)
        self.weights[repeats] = self._fit(x, y, valid)
        if self.weighting == "none" or self.labels_seen < self.every:
            return {}
        weights = valid * importance.clipped(self._ratios(repeats, x, y, times), self.clip)
        self.weights[repeats] = self._fit(x, y, weights)
        errors = self.stream.loss(self._predict(repeats, x), y, x)
        return {
            "unweighted_estimate": importance.weighted_mean(errors, valid),
            "weighted_estimate": importance.weighted_mean(errors, weights),
            "effective_sample_size": importance.effective_sample_size(weights),
        }

    def _predict(self, repeats: np.ndarray | slice, x: np.ndarray) -> np.ndarray:
        return self.link(x @ self.weights[repeats].mT)

    def _ratios(self, repeats: np.ndarray | slice, x: np.ndarray, y: np.ndarray, times: np.ndarray) -> np.ndarray:
        latest = np.stack([context[repeats] for context in self.inputs], axis=1)
        if self.weighting == "exact":
            return np.exp(
                self.stream.log_density(x, y, np.full_like(times, self.now)) - self.stream.log_density(x, y, times)
            )
        if self.weighting == "label_shift":
            columns = y, self._predict(repeats, x), self._predict(repeats, latest)
            return importance.label_shift_weights(
                *(np.concatenate([1 - p, p], -1) if p.shape[-1] == 1 else p for p in columns)
            )
        estimate = importance.kmm_weights if self.weighting == "kmm" else importance.discriminator_weights
        return estimate(x[..., :-1], latest[..., :-1])
