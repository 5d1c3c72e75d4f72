"""Detectors of a rise in the loss. With `two_sided`, a fall counts too.

A deviation here is the unit of `RunningMoments`, which `tail_margin` widens for rare errors and heavy tails.
"""

import math
from collections import deque

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_bench.online.detectors.base import Detector
from cl_bench.online.detectors.moments import RunningMoments
from cl_bench.options import Name, Share, checked


class EMA(Detector):
    """Fires when a moving average has been above `ratio` times the baseline for `patience` values in a row.

    Without a given `baseline`, it is the mean so far, and the average must also be `deviations` of its own
    standard deviations above it, which is what keeps quiet stretches quiet at any noise level.
    """

    @checked
    def __init__(
        self,
        decay: Share = 0.95,
        ratio: PositiveFloat = 1.3,
        patience: PositiveInt = 3,
        baseline: float | None = None,
        deviations: NonNegativeFloat = 3.25,
        warm_up: NonNegativeInt = 50,
        group: Name | None = None,
        tail_margin: NonNegativeFloat | None = 0.1,
    ) -> None:
        self.decay, self.ratio, self.patience, self.baseline, self.group = decay, ratio, patience, baseline, group
        self.margin, self.warm_up = deviations * math.sqrt((1 - decay) / (1 + decay)), warm_up
        self.tail_margin = tail_margin

    def start(self) -> None:
        self.average = self.baseline or 0.0
        self.streak = 0
        self.past = RunningMoments(self.tail_margin)

    def update(self, value: float) -> bool:
        past = self.past
        self.average += (1 - self.decay) * (value - self.average)
        if self.baseline is not None:
            limit = self.ratio * self.baseline
        else:
            past.add(value)
            if past.count <= self.warm_up:
                self.average = past.mean
            limit = max(self.ratio * past.mean, past.mean + self.margin * past.unit)
        self.streak = self.streak + 1 if self.average > limit + 1e-12 else 0
        return self.streak >= self.patience


class MovingWindow(Detector):
    """Fires when the last `window` values' mean is `threshold` standard errors above that of all before them."""

    @checked
    def __init__(
        self,
        window: PositiveInt = 50,
        threshold: PositiveFloat = 3.7,
        two_sided: bool = False,
        group: Name | None = None,
        tail_margin: NonNegativeFloat | None = 0.04,
    ) -> None:
        self.window, self.threshold, self.two_sided, self.group = window, threshold, two_sided, group
        self.tail_margin = tail_margin

    def start(self) -> None:
        self.latest: deque[float] = deque()
        self.total = 0.0
        self.all = RunningMoments(self.tail_margin)

    def update(self, value: float) -> bool:
        self.all.add(value)
        self.latest.append(value)
        self.total += value - (self.latest.popleft() if len(self.latest) > self.window else 0)
        if (before := self.all.count - self.window) < self.window:
            return False
        rise = (self.total / self.window - self.all.mean) * self.all.count / before
        error = self.all.unit * math.sqrt(1 / self.window + 1 / before) + 1e-9
        return (abs(rise) if self.two_sided else rise) > self.threshold * error


class CUSUM(Detector):
    """Page 1954: sums what exceeds the mean by more than `slack` deviations, and fires above `threshold`.

    One value counts for at most `clip` deviations.
    """

    @checked
    def __init__(
        self,
        threshold: PositiveFloat = 15.0,
        slack: NonNegativeFloat = 0.3,
        two_sided: bool = False,
        group: Name | None = None,
        tail_margin: NonNegativeFloat | None = 0.08,
        clip: PositiveFloat = 6.0,
    ) -> None:
        self.threshold, self.slack, self.two_sided, self.group = threshold, slack, two_sided, group
        self.tail_margin = tail_margin
        self.clip = clip

    def start(self) -> None:
        self.up = 0.0
        self.down = 0.0
        self.past = RunningMoments(self.tail_margin)

    def update(self, value: float) -> bool:
        self.past.add(value)
        surprise = self.past.in_units(value - self.past.mean, self.clip)
        self.up = max(0.0, self.up + surprise - self.slack)
        self.down = max(0.0, self.down - surprise - self.slack)
        return max(self.up, self.down * self.two_sided) > self.threshold
