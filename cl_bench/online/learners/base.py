"""The interface of an online learner."""

import copy
import pickle
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from cl_bench.errors import ConfigError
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
    kept_on_reset: ClassVar[tuple[str, ...]] = ()
    """What `start` sets for all the repeats together, and so a reset of some must leave alone."""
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
        self._restore(self, fresh, repeats)

    def _restore(self, owner: object, fresh: object, repeats: np.ndarray) -> None:
        for name, new in vars(fresh).items():
            kept = getattr(owner, name)
            if kept is new or name in self.kept_on_reset or callable(new):
                continue
            if isinstance(new, Hindsight):
                self._restore(kept, new, repeats)
            elif isinstance(new, np.ndarray) and new.shape[:1] == repeats.shape:
                setattr(owner, name, np.where(repeats.reshape(-1, *[1] * (new.ndim - 1)), new, kept))
            elif pickle.dumps(kept) != pickle.dumps(new):
                raise ConfigError(
                    f"{type(owner).__name__}.{name} cannot be reset in some repeats alone. Make it an array with "
                    "the repeats as its first axis, list it in the learner's `kept_on_reset`, or override `relearn`."
                )
