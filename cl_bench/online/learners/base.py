"""The interface of an online learner."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from cl_bench.online.hindsight import Hindsight
from cl_bench.online.streams.base import Kind
from cl_bench.options import Configurable

Experience = tuple[Any, np.ndarray, np.ndarray]
"""One round's context, action and feedback."""


class Learner(Configurable):
    """Plays all repeats at once: every array has them as its first axis.

    The runner provides `self.stream` and `self.rng`, and then calls `start`.

    >>> class LastTarget(Learner):
    ...     plays = ("convex",)
    ...     def start(self):
    ...         self.x = self.stream.start
    ...     def act(self, context):
    ...         return self.x
    ...     def learn(self, context, action, feedback):
    ...         self.x = feedback.clip(self.stream.low, self.stream.high)
    """

    plays: ClassVar[tuple[Kind, ...]] = ()
    stream: Any
    rng: np.random.Generator
    boost: np.ndarray | None = None
    """A learner with a step size multiplies it by this (repeats, 1) array, which `start` sets to ones."""

    def start(self) -> None:
        """Set the state that the learner has before any round."""

    def act(self, context: Any) -> np.ndarray:
        raise NotImplementedError

    def learn(self, context: Any, action: np.ndarray, feedback: np.ndarray) -> None:
        """Rounds arrive in order, but with a delay, `action` was chosen some rounds ago."""

    def bounds(self, rounds: int, path_length: Any) -> dict[str, Any]:
        """What theory guarantees after so many rounds, under `static` and `dynamic`, where it applies."""
        return {}

    def relearn(self, repeats: np.ndarray, recent: Iterable[Experience] = ()) -> None:
        """In the repeats marked True, forget everything, and then learn from `recent` alone."""
        fresh = copy.copy(self)
        fresh.start()
        for context, _, feedback in recent:
            fresh.learn(context, fresh.act(context), feedback)
        for (owner, name), (fresh_owner, _) in zip(self._state(), fresh._state(), strict=True):
            kept, new = getattr(owner, name), getattr(fresh_owner, name)
            setattr(owner, name, np.where(repeats.reshape(-1, *[1] * (kept.ndim - 1)), new, kept))

    def _state(self) -> Iterator[tuple[object, str]]:
        for owner in [self, *(value for value in vars(self).values() if isinstance(value, Hindsight))]:
            for name, value in vars(owner).items():
                if isinstance(value, np.ndarray) and value.shape[:1] == (self.stream.repeats,):
                    yield owner, name
