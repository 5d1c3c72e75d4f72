"""River's detectors, on the loss. River takes a while to import, so that waits until one is used."""

from collections import deque
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cl_bench.online.detectors.base import Detector
from cl_bench.online.detectors.moments import RunningMoments
from cl_bench.options import Name, checked

_ADWIN_CLIP = 3.0
_ADWIN_CENTRING_ROUNDS = 100
_ADWIN_KEPT_ROUNDS = 50


class PageHinkley(Detector):
    """Page 1954 and Hinkley 1971, with `threshold` and `delta` in the unit of `RunningMoments`."""

    @checked
    def __init__(
        self,
        threshold: PositiveFloat = 19.0,
        delta: NonNegativeFloat = 0.2,
        two_sided: bool = False,
        group: Name | None = None,
        tail_margin: NonNegativeFloat | None = 0.05,
    ) -> None:
        self.threshold, self.delta, self.two_sided, self.group = threshold, delta, two_sided, group
        self.tail_margin = tail_margin

    def start(self) -> None:
        from river import drift

        self.test = drift.PageHinkley(mode="both" if self.two_sided else "up")
        self.past = RunningMoments(self.tail_margin)

    def update(self, value: float) -> bool:
        self.past.add(value)
        unit = self.past.unit + 1e-12
        self.test.threshold, self.test.delta = self.threshold * unit, self.delta * unit
        self.test.update(value)
        return self.test.drift_detected


class ADWIN(Detector):
    """Bifet and Gavaldà 2007. It also cuts its window when the loss falls, which alarms only if `two_sided`.

    Its bound holds for values that span about 1. So a loss is put in the unit of `RunningMoments`, clipped, and
    multiplied by `scale`. Without a `scale`, losses are taken as they are.
    """

    @checked
    def __init__(
        self,
        delta: Annotated[float, Field(gt=0, lt=1)] = 0.15,
        two_sided: bool = False,
        group: Name | None = None,
        scale: PositiveFloat | None = 0.4,
        tail_margin: NonNegativeFloat | None = 0.1,
    ) -> None:
        self.delta, self.two_sided, self.group = delta, two_sided, group
        self.scale = scale
        self.tail_margin = tail_margin

    def start(self) -> None:
        from river import drift

        self.test = drift.ADWIN(delta=self.delta, clock=8)
        self.past = RunningMoments(self.tail_margin)
        self.centre = 0.0
        self.latest: deque[float] = deque(maxlen=_ADWIN_KEPT_ROUNDS)

    def update(self, value: float) -> bool:
        before = self.test.estimation
        self.latest.append(value)
        self.test.update(self._scaled(value))
        if not self.test.drift_detected:
            return False
        if self.two_sided or self.test.estimation > before:
            return True
        if self.scale is not None:
            # River empties its window after a fall too, and would miss a rise that came soon afterwards.
            self.past = RunningMoments(self.tail_margin)
            for kept in self.latest:
                self.test.update(self._scaled(kept))
        return False

    def _scaled(self, value: float) -> float:
        if self.scale is None:
            return value
        self.past.add(value)
        # A centre that went on following a learner as it improves would turn that fall into a rise.
        if self.past.count <= _ADWIN_CENTRING_ROUNDS:
            self.centre = self.past.mean
        return self.scale * self.past.in_units(value - self.centre, _ADWIN_CLIP)


class DDM(Detector):
    """The drift detection method of Gama et al. 2004, for errors of 0 or 1.

    It measures a rise in the deviation of the lowest error rate so far, which is 0 until the first error. So it
    starts as if it had seen `prior_errors`.
    """

    watches = "errors"

    @checked
    def __init__(
        self,
        threshold: PositiveFloat = 3.5,
        warm_up: PositiveInt = 150,
        group: Name | None = None,
        prior_errors: Annotated[int, Field(ge=0, le=1000)] | None = 3,
    ) -> None:
        self.threshold, self.warm_up, self.group = threshold, warm_up, group
        self.prior_errors = prior_errors or 0

    def start(self) -> None:
        from river.drift import binary

        self.test = binary.DDM(warm_start=self.warm_up + self.prior_errors, drift_threshold=self.threshold)
        for _ in range(self.prior_errors):
            self.test.update(True)

    def update(self, value: float) -> bool:
        self.test.update(bool(value))
        return self.test.drift_detected
