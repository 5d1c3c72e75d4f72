"""The interface of a drift detector."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from cl_bench.options import Configurable, Name, checked


class Detector(Configurable):
    """Watches one repeat, value by value, and starts afresh after each alarm.

    With a `group`, it is shown only that subgroup's rounds.
    """

    watches: ClassVar[Literal["loss", "errors", "inputs", "time"]] = "loss"
    """`errors` is a loss that must be 0 or 1."""
    group: str | None = None
    rng: np.random.Generator

    def start(self) -> None:
        """Set the state that the detector has before any value."""

    def update(self, value: Any) -> bool:
        """Whether this value raises an alarm."""
        raise NotImplementedError

    def alarms(self, values: Any) -> list[int]:
        """The positions among these further values that raise one."""
        found = []
        for position, value in enumerate(values):
            if self.update(value):
                found.append(position)
                self.start()
        return found


class Periodic(Detector):
    """Fires at fixed intervals, whatever happens: the baseline, and the policy of regular retraining."""

    watches = "time"

    @checked
    def __init__(self, interval: PositiveInt = 300, group: Name | None = None) -> None:
        self.interval, self.group = interval, group

    def start(self) -> None:
        self.count = 0

    def update(self, value: Any) -> bool:
        self.count += 1
        return self.count >= self.interval


class RunningMoments:
    """The mean and deviation so far (Welford 1962), which put losses of any scale in common units."""

    def __init__(self) -> None:
        self.count, self.mean, self._squares = 0, 0.0, 0.0

    def add(self, value: float) -> None:
        self.count += 1
        change = value - self.mean
        self.mean += change / self.count
        self._squares += change * (value - self.mean)

    @property
    def deviation(self) -> float:
        return math.sqrt(self._squares / max(self.count, 1))

    def surprise(self, value: float) -> float:
        """Add the value, and give its distance from the mean in deviations, up to 3: one outlier is no drift."""
        self.add(value)
        return max(-3.0, min(3.0, (value - self.mean) / (self.deviation + 1e-12)))
