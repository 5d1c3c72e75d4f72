"""The unit in which detectors measure a rise in the loss."""

import math


class RunningMoments:
    """The mean so far (Welford 1962), and a `unit` that puts losses of any scale and shape on one footing.

    A threshold in standard deviations suits a sum of many small terms. Where errors are rare or losses heavy-tailed,
    a few large terms make the sum, and pass it by chance. So, as in Bernstein's inequality, the unit is the deviation
    plus a share, `tail_margin`, of the size of a large term. That size is E|d|^3 / E d^2, for distances d from the
    mean: about 1 for rare errors, and 1.6 deviations for a normal loss.

    >>> past = RunningMoments(tail_margin=0.1)
    >>> for error in ([0] * 99 + [1]) * 10:
    ...     past.add(error)
    >>> round(past.mean, 2), round(past.unit, 2)
    (0.01, 0.2)
    """

    def __init__(self, tail_margin: float | None) -> None:
        self.tail_margin = tail_margin or 0.0
        self.count = 0
        self.mean = 0.0
        self.unit = 0.0
        self._squares = 0.0
        self._cubes = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        change = value - self.mean
        self.mean += change / self.count
        distance = value - self.mean
        square = change * distance
        self._squares += square
        self._cubes += square * abs(distance)
        if self._squares:
            self.unit = math.sqrt(self._squares / self.count) + self.tail_margin * self._cubes / self._squares

    def in_units(self, distance: float, clip: float) -> float:
        """At most `clip` either way: one outlier is no drift."""
        return max(-clip, min(clip, distance / (self.unit + 1e-12)))
