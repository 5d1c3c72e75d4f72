"""The interface of a stream."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from cl_bench.errors import ConfigError
from cl_bench.online.hindsight import Hindsight
from cl_bench.options import Configurable

Kind = Literal["convex", "experts", "bandit", "slate", "classification"]


@dataclass
class Block:
    """Consecutive rounds. Every array is (rounds, repeats, ...).

    `truth` settles the loss, `context` is shown before the learner acts, `best` is the moving comparator's
    action, and `expected` is the mean of `truth` where regret is measured on means. `inputs` is what
    detectors test in place of the context, where that is scaled differently from round to round.
    """

    truth: np.ndarray
    context: Any = None
    best: Any = None
    expected: Any = None
    group: Any = None
    inputs: Any = None

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rounds: slice) -> "Block":
        columns: list[Any] = [getattr(self, field.name) for field in fields(self)]
        return Block(*(column if column is None else column[rounds] for column in columns))  # type: ignore[arg-type]


class Stream(Configurable):
    """A subclass sets `kind` and `width`, and implements `draw` and `loss`. Most kinds have a base class.

    `width` is the length of an action, or of a context where there is one. `changes` is how many evenly
    spaced changes the stream has; None if it drifts all the time or nobody knows.
    """

    kind: Kind
    width: int
    changes: int | None = 0
    length: int | None = None
    groups: tuple[str, ...] = ()
    fingerprint: str | None = None

    def setup(self, rounds: int, repeats: int, rng: np.random.Generator) -> None:
        self.rounds, self.repeats, self.rng = rounds, repeats, rng
        if (self.changes or 0) >= rounds:
            raise ConfigError(f"stream.changes={self.changes} does not fit in {rounds} rounds.")
        self.change_points = np.arange(1, (self.changes or 0) + 1) * rounds // ((self.changes or 0) + 1)

    def phase(self, times: np.ndarray) -> np.ndarray:
        """How many changes have happened by each of these rounds, which count from 0."""
        return np.searchsorted(self.change_points, times, side="right")

    def draw(self, times: np.ndarray) -> Block:
        """The next rounds. Draw from `self.rng`."""
        raise NotImplementedError

    def loss(self, action: np.ndarray, truth: np.ndarray, context: Any) -> np.ndarray:
        """For any leading axes."""
        raise NotImplementedError

    def respond(self, truth: np.ndarray, action: np.ndarray) -> np.ndarray:
        """What the learner is told of one round. An adversary may write to `truth`."""
        return truth

    def hindsight(self) -> Hindsight | None:
        """A new tracker of the best fixed action, where that can be found."""
        return None

    def excess_risk(self, action: np.ndarray) -> np.ndarray | None:
        """Expected loss above the best possible, where the rounds are independent and alike."""
        return None
