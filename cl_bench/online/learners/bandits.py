"""Learners that hear only of what they chose. An action lists the arm, or the slate from its top."""

import math
from collections import deque
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cl_bench.online.learners.base import Learner
from cl_bench.online.learners.experts import softmax
from cl_bench.options import Fraction, checked

Discount = Annotated[float, Field(gt=0, le=1)]


class Greedy(Learner):
    """Tries each arm once, and then always takes the best mean so far. A `discount` below 1 lets the past fade."""

    plays = ("bandit", "slate")

    @checked
    def __init__(self, discount: Discount = 1.0) -> None:
        self.discount = discount

    def start(self) -> None:
        shape = (self.stream.repeats, self.stream.width)
        self.pulls, self.rewards, self.rows = np.zeros(shape), np.zeros(shape), np.arange(shape[0])[:, None]

    def scores(self) -> np.ndarray:
        return np.divide(self.rewards, self.pulls, out=np.full_like(self.pulls, 1e6), where=self.pulls > 0)

    def ranked(self, scores: np.ndarray) -> np.ndarray:
        return np.argsort(-scores, kind="stable")[:, : len(self.stream.attention)]

    def act(self, context: Any) -> np.ndarray:
        return self.ranked(self.scores())

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        if self.discount < 1:
            self.pulls *= self.discount
            self.rewards *= self.discount
        self.pulls[self.rows, action] += 1
        self.rewards[self.rows, action] += 1 - feedback


class EpsilonGreedy(Greedy):
    """Greedy, but with probability `epsilon` the arm or the whole slate is drawn uniformly.

    `propensity` is each item's chance of being looked at in the latest round, which corrections need.
    """

    @checked
    def __init__(self, epsilon: Fraction = 0.1, discount: Discount = 1.0) -> None:
        super().__init__(discount)
        self.epsilon = epsilon

    def start(self) -> None:
        super().start()
        self.propensity = np.zeros_like(self.pulls)

    def act(self, context: Any) -> np.ndarray:
        best, attention = super().act(context), self.stream.attention
        self.propensity = np.full_like(self.pulls, self.epsilon * attention.sum() / self.stream.width)
        self.propensity[self.rows, best] += (1 - self.epsilon) * attention
        explores = self.rng.random((len(best), 1)) < self.epsilon
        return np.where(explores, self.ranked(self.rng.random((len(best), self.stream.width))), best)


class UCB(Greedy):
    """UCB1 (Auer, Cesa-Bianchi and Fischer 2002): the mean, plus `sqrt(exploration * ln t / pulls)`."""

    @checked
    def __init__(self, exploration: NonNegativeFloat = 2.0, discount: Discount = 1.0) -> None:
        super().__init__(discount)
        self.exploration = exploration

    def scores(self) -> np.ndarray:
        log_t = np.log(self.pulls.sum(1, keepdims=True).clip(min=1))
        return super().scores() + np.sqrt(self.exploration * log_t / self.pulls.clip(min=1e-9)) * (self.pulls > 0)


class Thompson(Greedy):
    """Takes the best of one draw from each arm's Beta posterior (Thompson 1933)."""

    def scores(self) -> np.ndarray:
        return self.rng.beta(1 + self.rewards, 1 + self.pulls - self.rewards)


class EXP3(Learner):
    """Hedge on importance-weighted losses (Auer et al. 2002). The default rate is sqrt(2 ln K / (T K))."""

    plays = ("bandit",)
    kept_on_reset = ("chances",)
    boost: np.ndarray

    @checked
    def __init__(self, rate: PositiveFloat | None = None) -> None:
        self.given_rate = rate

    def start(self) -> None:
        repeats, arms = self.stream.repeats, self.stream.width
        self.rate = self.given_rate or math.sqrt(2 * math.log(arms) / (self.stream.rounds * arms))
        self.log_weights, self.boost, self.rows = (
            np.zeros((repeats, arms)),
            np.ones((repeats, 1)),
            np.arange(repeats)[:, None],
        )
        self.chances: deque[np.ndarray] = deque()

    def act(self, context: Any) -> np.ndarray:
        arm = (self.log_weights + self.rng.gumbel(size=self.log_weights.shape)).argmax(1, keepdims=True)
        self.chances.append(softmax(self.log_weights)[self.rows, arm])
        return arm

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        self.log_weights[self.rows, action] -= self.rate * self.boost * feedback / self.chances.popleft()

    def bounds(self, rounds: int, path_length: Any) -> dict[str, Any]:
        """In expectation, and so for the mean over many repeats."""
        return {"static": math.log(self.stream.width) / self.rate + self.rate * rounds * self.stream.width / 2}
