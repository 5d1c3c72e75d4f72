"""Convex losses on a box, which the learner sees whole after each round."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_bench.online.hindsight import BestCorner, Hindsight, LeastSquares, Median, NearestMean
from cl_bench.online.streams.base import Block, Kind, Stream
from cl_bench.options import checked


class Convex(Stream):
    """Actions lie in [low, high]^width. The constants are true bounds there, or infinite or 0 if there is none."""

    kind: Kind = "convex"
    low, high = -1.0, 1.0
    gradient_bound = math.inf
    strong_convexity = 0.0

    @property
    def diameter(self) -> float:
        return (self.high - self.low) * math.sqrt(self.width)

    @property
    def start(self) -> np.ndarray:
        return np.full((self.repeats, self.width), (self.low + self.high) / 2 if math.isfinite(self.high) else 0.0)

    def gradient(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        raise NotImplementedError


class _SquaredDistance(Convex):
    scale: float

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return self.scale * np.square(action - truth).sum(-1)

    def gradient(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return 2 * self.scale * (action - truth)

    def hindsight(self) -> Hindsight:
        return NearestMean((self.repeats, self.width), self.low, self.high, self.scale)


class GuessingGame(_SquaredDistance):
    """Guess a number in [0, 1], and pay the squared error. The adversary picks the end further from the guess."""

    width, low, scale, gradient_bound, strong_convexity = 1, 0.0, 1.0, 2.0, 2.0

    @checked
    def __init__(self, targets: Literal["random", "adversarial"] = "random") -> None:
        self.adversarial = targets == "adversarial"

    def draw(self, times: np.ndarray) -> Block:
        return Block(self.rng.random((len(times), self.repeats, 1)))

    def respond(self, truth: np.ndarray, action: np.ndarray) -> np.ndarray:
        if self.adversarial:
            truth[:] = action < 0.5
        return truth

    def excess_risk(self, action: np.ndarray) -> np.ndarray | None:
        return None if self.adversarial else np.square(action - 0.5).sum(-1)


class Quadratic(_SquaredDistance):
    """Half the squared distance to a noisy optimum, whose coordinates stay within [-1, 1].

    It is `fixed` at `centre`, `drifting` from 0 by `speed` a round and turning at ±1, `jumping` to a random
    point at each change, or `periodic`. `noise` is a standard deviation. `radius=null` removes the box.
    """

    scale, strong_convexity = 0.5, 1.0

    @checked
    def __init__(
        self,
        optimum: Literal["fixed", "drifting", "jumping", "periodic"] = "fixed",
        dimensions: PositiveInt = 10,
        noise: NonNegativeFloat = 0.3,
        noise_shape: Literal["uniform", "normal"] = "uniform",
        radius: PositiveFloat | None = 1.0,
        centre: float = 0.5,
        speed: NonNegativeFloat = 0.001,
        period: PositiveFloat = 500,
        changes: NonNegativeInt = 3,
    ) -> None:
        self.optimum, self.width, self.noise, self.noise_shape = optimum, dimensions, noise, noise_shape
        self.centre, self.speed, self.period = centre, speed, period
        self.changes = {"fixed": 0, "jumping": changes}.get(optimum)
        self.low, self.high = (-radius, radius) if radius else (-math.inf, math.inf)
        reach = math.sqrt(3) * noise if noise_shape == "uniform" or not noise else math.inf
        self.gradient_bound = math.sqrt(dimensions) * (self.high + (abs(centre) if optimum == "fixed" else 1) + reach)

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        super().setup(rounds, repeats, rng)
        self.points = rng.uniform(-1, 1, (len(self.change_points) + 1, repeats, self.width))

    def draw(self, times: np.ndarray) -> Block:
        shape, t = (len(times), self.repeats, self.width), times[:, None, None] + 1.0
        if self.optimum == "jumping":
            centres = self.points[self.phase(times)]
        elif self.optimum == "drifting":
            centres = 1 - np.abs((self.speed * t + 1) % 4 - 2)
        else:
            centres = (
                np.sin(2 * np.pi * t / self.period) if self.optimum == "periodic" else np.full_like(t, self.centre)
            )
        noise = self.rng.normal(size=shape) if self.noise_shape == "normal" else self.rng.uniform(-1, 1, shape) * 3**0.5
        return Block(centres + self.noise * noise, best=np.broadcast_to(centres.clip(self.low, self.high), shape))

    def excess_risk(self, action: np.ndarray) -> np.ndarray | None:
        unavoidable = (abs(self.centre) - min(abs(self.centre), self.high)) ** 2
        return (np.square(action - self.centre) - unavoidable).sum(-1) / 2 if self.optimum == "fixed" else None


class Absolute(Convex):
    """The distance to a target that is uniform in [-1, 1], in steps of 0.001 so that the median is exact."""

    width, gradient_bound = 1, 1.0
    levels = np.linspace(-1, 1, 2001)

    def draw(self, times: np.ndarray) -> Block:
        return Block(self.rng.choice(self.levels, (len(times), self.repeats, 1)))

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return np.abs(action - truth)[..., 0]

    def gradient(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return np.sign(action - truth)

    def hindsight(self) -> Hindsight:
        return Median(self.repeats, self.levels)

    def excess_risk(self, action: np.ndarray) -> np.ndarray:
        return np.abs(action - self.levels).mean(-1) - np.abs(self.levels).mean()


class RandomSigns(Convex):
    """A linear loss with random signs, on which no learner's expected regret grows slower than sqrt(T)."""

    @checked
    def __init__(self, dimensions: PositiveInt = 5) -> None:
        self.width, self.gradient_bound = dimensions, math.sqrt(dimensions)

    def draw(self, times: np.ndarray) -> Block:
        return Block(self.rng.choice([-1.0, 1.0], (len(times), self.repeats, self.width)))

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return np.vecdot(action, truth)

    def gradient(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return truth

    def hindsight(self) -> Hindsight:
        return BestCorner((self.repeats, self.width))


class SparseRegression(Convex):
    """Half the squared error of a linear model. At each change, other features become the relevant ones.

    Feature i is ±1 with probability 1/i and otherwise 0, so that most are rare.
    """

    @checked
    def __init__(
        self,
        dimensions: PositiveInt = 30,
        relevant: PositiveInt = 5,
        noise: NonNegativeFloat = 0.5,
        changes: NonNegativeInt = 1,
    ) -> None:
        self.width, self.relevant, self.noise, self.changes = dimensions, min(relevant, dimensions), noise, changes
        self.gradient_bound = math.sqrt(dimensions) * (dimensions + self.relevant + math.sqrt(3) * noise)

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        super().setup(rounds, repeats, rng)
        shape = (len(self.change_points) + 1, repeats, self.width)
        self.weights = (rng.random(shape).argsort() < self.relevant) * rng.choice([-0.8, 0.8], shape)

    def draw(self, times: np.ndarray) -> Block:
        signed = self.rng.uniform(-1, 1, (len(times), self.repeats, self.width))
        x, best = np.sign(signed) * (np.abs(signed) < 1 / np.arange(1, self.width + 1)), self.weights[self.phase(times)]
        targets = np.vecdot(x, best) + self.noise * 3**0.5 * self.rng.uniform(-1, 1, x.shape[:2])
        return Block(targets[..., None], x, best)

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return np.square(np.vecdot(action, context) - truth[..., 0]) / 2

    def gradient(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return (np.vecdot(action, context)[..., None] - truth) * context

    def hindsight(self) -> Hindsight:
        return LeastSquares((self.repeats, self.width))
