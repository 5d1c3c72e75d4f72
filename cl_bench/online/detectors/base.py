"""The interface of a drift detector."""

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
