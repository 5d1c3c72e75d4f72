"""Learners for convex losses. The bounds are those of Orabona 2019, "A modern introduction to online learning"."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.online.learners.base import Learner
from cl_bench.online.streams import GuessingGame
from cl_bench.options import Share, checked


class FTL(Learner):
    """Follow the leader: play the action that has been best so far."""

    plays = ("convex", "experts")

    def start(self) -> None:
        self.past = self.stream.hindsight()
        if self.past is None:
            raise ConfigError("ftl needs a stream that can tell its best fixed action.")
        even = np.full((self.stream.repeats, self.stream.width), 1 / self.stream.width)
        self.x = self.stream.start if self.stream.kind == "convex" else even

    def act(self, context: Any) -> np.ndarray:
        return self.x

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        self.past.add(feedback[None], None if context is None else context[None])
        self.x = self.past.best()

    def bounds(self, rounds: int, path_length: Any) -> dict[str, Any]:
        return {"static": 4 + 4 * math.log(rounds)} if isinstance(self.stream, GuessingGame) else {}


class _Projected(Learner):
    """Moves against the gradient at the action played, and back into the box."""

    plays = ("convex",)
    boost: np.ndarray

    def start(self) -> None:
        self.x = self.stream.start
        self.t, self.boost = np.zeros((len(self.x), 1)), np.ones((len(self.x), 1))

    def move(self, gradient: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def act(self, context: Any) -> np.ndarray:
        return self.x

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        self.t += 1
        moved = self.x - self.boost * self.move(self.stream.gradient(action, feedback, context))
        self.x = np.minimum(np.maximum(moved, self.stream.low), self.stream.high)

    def _theoretical(self, step: float) -> float:
        if not 0 < step < math.inf:
            raise ConfigError("This stream lacks the bounds that the default step size is made of. Set learner.step.")
        return step


class OGD(_Projected):
    """Online gradient descent (Zinkevich 2003), with the step `step / sqrt(t)`, `step` or `step / t`.

    Without a `step`, each schedule takes the one that carries its guarantee: D/G, D/(G sqrt T), or one over
    the strong convexity. `restart_every` starts the schedule again after so many rounds.
    """

    @checked
    def __init__(
        self,
        schedule: Literal["sqrt", "constant", "strongly_convex"] = "sqrt",
        step: PositiveFloat | None = None,
        restart_every: PositiveInt | None = None,
    ) -> None:
        self.schedule, self.given_step, self.restart_every = schedule, step, restart_every
        self.power = {"sqrt": -0.5, "constant": 0.0, "strongly_convex": -1.0}[schedule]

    def start(self) -> None:
        super().start()
        stream = self.stream
        by_theory = stream.diameter / stream.gradient_bound
        if self.schedule == "constant":
            by_theory /= math.sqrt(stream.rounds)
        elif self.schedule == "strongly_convex":
            by_theory = 1 / stream.strong_convexity if stream.strong_convexity else math.inf
        self.step = self.given_step or self._theoretical(by_theory)

    def move(self, gradient: np.ndarray) -> np.ndarray:
        t = self.t if self.restart_every is None else (self.t - 1) % self.restart_every + 1
        return self.step * t**self.power * gradient

    def bounds(self, rounds: int, path_length: Any) -> dict[str, Any]:
        d, g, step = self.stream.diameter, self.stream.gradient_bound, self.step
        if math.inf in (d, g):
            return {}
        whole, rest = divmod(rounds, self.restart_every or rounds)
        periods = np.array([self.restart_every or rounds, rest], dtype=float), np.array([whole, rest > 0])
        if self.schedule == "strongly_convex":
            applies = step * self.stream.strong_convexity >= 1
            return {"static": step * g**2 / 2 * (1 + np.log(periods[0].clip(min=1))) @ periods[1]} if applies else {}
        if self.schedule == "constant":
            static, per_distance = d**2 / (2 * step) + step * g**2 * rounds / 2, d / step
        else:
            # At the default step, 1.5 D G sqrt(T), and G sqrt(T) more for each unit of the comparator's path.
            static = (d**2 / (2 * step) + step * g**2) * np.sqrt(periods[0]) @ periods[1]
            per_distance = d / step * math.sqrt(min(rounds, self.restart_every or rounds))
        return {"static": static, **({} if path_length is None else {"dynamic": static + per_distance * path_length})}


class AdaGrad(_Projected):
    """Steps that shrink with the gradients seen (Duchi, Hazan and Singer 2011): by coordinate, or by their norm."""

    name = "adagrad"

    @checked
    def __init__(self, variant: Literal["diagonal", "norm"] = "diagonal", step: PositiveFloat | None = None) -> None:
        self.diagonal, self.given_step = variant == "diagonal", step

    def start(self) -> None:
        super().start()
        self.span = self.stream.high - self.stream.low if self.diagonal else self.stream.diameter
        self.step = self.given_step or self._theoretical(self.span / math.sqrt(2))
        self.squares = np.zeros_like(self.x if self.diagonal else self.t)

    def move(self, gradient: np.ndarray) -> np.ndarray:
        self.squares += gradient**2 if self.diagonal else np.vecdot(gradient, gradient)[:, None]
        return self.step * gradient / np.sqrt(self.squares + 1e-300)

    def bounds(self, rounds: int, path_length: Any) -> dict[str, Any]:
        return {"static": (self.span**2 / (2 * self.step) + self.step) * np.sqrt(self.squares).sum(1)}


class RMSProp(_Projected):
    """AdaGrad with a fading memory (Tieleman and Hinton 2012). It carries no guarantee."""

    @checked
    def __init__(self, step: PositiveFloat = 0.01, decay: Share = 0.99) -> None:
        self.step, self.decay = step, decay

    def start(self) -> None:
        super().start()
        self.squares = np.zeros_like(self.x)

    def move(self, gradient: np.ndarray) -> np.ndarray:
        self.squares += (1 - self.decay) * (gradient**2 - self.squares)
        return self.step * gradient / (np.sqrt(self.squares) + 1e-8)


class Adam(_Projected):
    """Kingma and Ba 2015. It carries no guarantee (Reddi, Kale and Kumar 2018)."""

    @checked
    def __init__(self, step: PositiveFloat = 0.01, momentum: Share = 0.9, decay: Share = 0.999) -> None:
        self.step, self.momentum, self.decay = step, momentum, decay

    def start(self) -> None:
        super().start()
        self.mean, self.squares = np.zeros_like(self.x), np.zeros_like(self.x)

    def move(self, gradient: np.ndarray) -> np.ndarray:
        self.mean += (1 - self.momentum) * (gradient - self.mean)
        self.squares += (1 - self.decay) * (gradient**2 - self.squares)
        return (
            self.step
            * self.mean
            / (1 - self.momentum**self.t)
            / (np.sqrt(self.squares / (1 - self.decay**self.t)) + 1e-8)
        )
