"""Choosing among a few options: with every loss revealed, or only those of what was chosen."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.online.hindsight import BestChoice, Hindsight
from cl_bench.online.streams.base import Block, Kind, Stream
from cl_bench.options import Fraction, checked


class Experts(Stream):
    """Experts err with probability 0.5, but one with 0.5 - `edge`; at each change, another takes that place.

    An action is a distribution over them, and pays its mean loss.
    """

    kind: Kind = "experts"

    @checked
    def __init__(
        self,
        experts: Annotated[int, Field(ge=2)] = 10,
        edge: Annotated[float, Field(ge=0, le=0.5)] = 0.3,
        changes: NonNegativeInt = 3,
    ) -> None:
        self.width, self.edge, self.changes = experts, edge, changes

    def draw(self, times: np.ndarray) -> Block:
        shape = (len(times), self.repeats, self.width)
        is_best = (self.phase(times) % self.width)[:, None] == np.arange(self.width)
        best = np.broadcast_to(is_best[:, None].astype(float), shape)
        return Block((self.rng.random(shape) < 0.5 - self.edge * best).astype(float), best=best)

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return np.vecdot(action, truth)

    def hindsight(self) -> Hindsight:
        return BestChoice((self.repeats, self.width))


class Arms(Stream):
    """A truth is each arm's loss, of which the learner hears only those that it chose.

    An action lists one arm for each entry of `attention`, which weighs their losses.
    """

    kind: Kind = "bandit"
    attention = np.ones(1)

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        return np.take_along_axis(truth, action, -1) @ self.attention

    def respond(self, truth: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.take_along_axis(truth, action, -1)

    def hindsight(self) -> Hindsight:
        return BestChoice((self.repeats, self.width), self.attention)


class Bandit(Arms):
    """Arms that pay 1 with the given probabilities, or else 0. The loss is 1 minus the reward.

    At each change the arms pass their probabilities on, by one place. With a `drift`, they also slide
    towards the next arm's, by that share of the way in each round.
    """

    @checked
    def __init__(
        self,
        means: Annotated[list[Fraction], Field(min_length=2)] = [0.7, 0.5, 0.4, 0.3, 0.2],  # noqa: B006 (copied)
        changes: NonNegativeInt = 0,
        drift: NonNegativeFloat = 0.0005,
    ) -> None:
        self.means, self.width, self.drift, self.jumps = np.array(means), len(means), drift, changes

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        self.changes = self.jumps
        super().setup(rounds, repeats, rng)
        self.changes = None if self.drift and not self.jumps else self.jumps
        # Each repeat has the arms in its own order, so that no learner gains from how it breaks ties.
        self.places = rng.random((repeats, self.width)).argsort()

    def draw(self, times: np.ndarray) -> Block:
        moved = (self.phase(times) + self.drift * times)[:, None, None]
        expected = 1 - np.interp(self.places + moved, np.arange(self.width), self.means, period=self.width)
        best = expected.argsort()[..., : len(self.attention)]
        return Block((self.rng.random(expected.shape) < expected).astype(float), best=best, expected=expected)


class Recommender(Bandit):
    """Show a slate of items. Position p is looked at with probability 1/p, and a liked item is then clicked.

    The learner hears only whether each item that it showed was clicked, so what it shows decides what it
    learns. The loss is the attention spent on items that the user does not like.
    """

    kind: Kind = "slate"

    @checked
    def __init__(self, items: PositiveInt = 20, slate: PositiveInt = 3, changes: NonNegativeInt = 0) -> None:
        if not 1 < items >= slate:
            raise ConfigError(f"A slate of {slate} needs at least as many items, and two or more; not {items}.")
        super().__init__(np.linspace(0.8, 0.1, items).tolist(), changes, drift=0)
        self.attention = 1 / np.arange(1, slate + 1)

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        super().setup(rounds, repeats, rng)
        [self.glances] = rng.spawn(1)

    def respond(self, truth: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.maximum(super().respond(truth, action), self.glances.random(action.shape) >= self.attention)
