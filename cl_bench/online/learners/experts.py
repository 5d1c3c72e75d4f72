"""Exponential weights. The bounds are those of Cesa-Bianchi and Lugosi 2006, "Prediction, learning, and games"."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat

from cl_bench.online.learners.base import Learner
from cl_bench.options import checked


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


class Hedge(Learner):
    """Freund and Schapire 1997, in logarithms so that no weight underflows. The default rate is sqrt(8 ln K / T)."""

    plays = ("experts",)
    boost: np.ndarray

    @checked
    def __init__(self, rate: PositiveFloat | None = None) -> None:
        self.given_rate = rate

    def price(self, rounds: int, switches: int) -> float:
        """Minus the log of the prior weight of a comparator that switches so often."""
        return math.inf if switches else math.log(self.stream.width)

    def start(self) -> None:
        self.log_weights = np.zeros((self.stream.repeats, self.stream.width))
        self.boost = np.ones((self.stream.repeats, 1))
        self.rate = self.given_rate or math.sqrt(8 * self.tuned_for() / self.stream.rounds)

    def tuned_for(self) -> float:
        return self.price(self.stream.rounds, 0)

    def act(self, context: Any) -> np.ndarray:
        return softmax(self.log_weights)

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        self.log_weights -= self.rate * self.boost * feedback

    def bounds(self, rounds: int, path_length: Any) -> dict[str, Any]:
        def against(switches: int) -> float:
            return self.price(rounds, switches) / self.rate + self.rate * rounds / 8

        # A switch between two experts is a step of length sqrt(2).
        return {
            "static": against(0),
            **({} if path_length is None else {"dynamic": against(round(path_length.max() / 2**0.5))}),
        }


class FixedShare(Hedge):
    """Hedge that spreads the weight `share` evenly after each round, and so can unlearn a leader.

    Herbster and Warmuth 1998. By default, `share` and `rate` are tuned to the stream's number of changes.
    """

    @checked
    def __init__(
        self, rate: PositiveFloat | None = None, share: Annotated[float, Field(gt=0, lt=1)] | None = None
    ) -> None:
        super().__init__(rate)
        self.given_share = share

    @property
    def share(self) -> float:
        return self.given_share or min(max(self.stream.changes or 0, 1) / self.stream.rounds, 0.5)

    def price(self, rounds: int, switches: int) -> float:
        stays = (rounds - 1 - switches) * math.log1p(-self.share)
        return (switches + 1) * math.log(self.stream.width) - switches * math.log(self.share) - stays

    def tuned_for(self) -> float:
        return self.price(self.stream.rounds, self.stream.changes or 0)

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        super().learn(context, action, feedback)
        self.log_weights = np.log((1 - self.share) * softmax(self.log_weights) + self.share / self.stream.width)
