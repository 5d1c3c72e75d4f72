"""What is done on an alarm, and what that costs."""

import math
from collections import deque
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.online.learners.base import Experience, Learner
from cl_bench.options import Configurable, checked

_RECENT_LOSS_DECAY = 0.95


class Adaptation(Configurable):
    """`reset` forgets everything, `refit` relearns the last `window` rounds, and `boost` raises the step size.

    A boost multiplies it by `factor`, and fades over about `window` rounds. An alarm is acted on only if the
    recent loss is at least `gate`, and at least `cool_down` rounds after the last retraining. Each one adds `cost`.
    """

    @checked
    def __init__(
        self,
        action: Literal["reset", "refit", "boost"] = "reset",
        window: PositiveInt = 50,
        factor: PositiveFloat = 10.0,
        gate: float | None = None,
        cool_down: NonNegativeInt = 100,
        cost: NonNegativeFloat = 10.0,
    ) -> None:
        self.action, self.window, self.factor = action, window, factor
        self.gate, self.cool_down, self.cost = gate, cool_down, cost

    def start(self, learner: Learner) -> None:
        if self.action == "boost" and learner.boost is None:
            raise ConfigError("adaptation=boost needs a learner with a step size.")
        if self.action == "refit" and learner.stream.kind in ("bandit", "slate"):
            raise ConfigError("adaptation=refit needs feedback that does not depend on the action. Use reset.")
        self.learner, repeats = learner, learner.stream.repeats
        self.recent: deque[Experience] = deque(maxlen=self.window if self.action == "refit" else 0)
        self.retrainings, self.last, self.recent_loss = np.zeros(repeats), np.full(repeats, -np.inf), np.zeros(repeats)
        self.losses_seen = 0

    def observe(self, experience: Experience, loss: np.ndarray) -> None:
        """A round whose feedback has arrived."""
        self.recent.append(experience)
        self.losses_seen += 1
        self.recent_loss += max(1 - _RECENT_LOSS_DECAY, 1 / self.losses_seen) * (loss - self.recent_loss)

    def is_open(self, now: int) -> np.ndarray:
        return (now - self.last >= self.cool_down) & (self.gate is None or self.recent_loss >= self.gate)

    def respond(self, now: int, alarmed: np.ndarray) -> None:
        """Called once a round."""
        boost = self.learner.boost if self.action == "boost" else None
        if boost is not None:
            boost += (1 - boost) / self.window
        if alarmed.any() and (chosen := alarmed & self.is_open(now)).any():
            self.retrainings += chosen
            self.last[chosen] = now
            if boost is None:
                self.learner.relearn(chosen, self.recent)
            else:
                boost[chosen] = self.factor


def best_interval(cost: float, drift: float) -> float:
    """The retraining interval s with the least cost per round, if staleness costs `(drift * s)^2 / 2` in all.

    >>> round(best_interval(cost=100, drift=0.01), 2)
    1414.21
    """
    return math.sqrt(2 * cost) / drift
