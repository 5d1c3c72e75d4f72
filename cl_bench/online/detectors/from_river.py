"""River's detectors, on the loss. River takes a while to import, so that waits until one is used."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cl_bench.online.detectors.base import Detector, RunningMoments
from cl_bench.options import Name, checked


class PageHinkley(Detector):
    """Page 1954 and Hinkley 1971, with `threshold` and `delta` in standard deviations of the loss."""

    @checked
    def __init__(
        self,
        threshold: PositiveFloat = 20.0,
        delta: NonNegativeFloat = 0.2,
        two_sided: bool = False,
        group: Name | None = None,
    ) -> None:
        self.threshold, self.delta, self.two_sided, self.group = threshold, delta, two_sided, group

    def start(self) -> None:
        from river import drift

        self.test = drift.PageHinkley(mode="both" if self.two_sided else "up")
        self.past = RunningMoments()

    def update(self, value: float) -> bool:
        self.past.add(value)
        unit = self.past.deviation + 1e-12
        self.test.threshold, self.test.delta = self.threshold * unit, self.delta * unit
        self.test.update(value)
        return self.test.drift_detected


class ADWIN(Detector):
    """Bifet and Gavaldà 2007. It also cuts its window when the loss falls, which alarms only if `two_sided`."""

    @checked
    def __init__(
        self, delta: Annotated[float, Field(gt=0, lt=1)] = 0.2, two_sided: bool = False, group: Name | None = None
    ) -> None:
        self.delta, self.two_sided, self.group = delta, two_sided, group

    def start(self) -> None:
        from river import drift

        self.test = drift.ADWIN(delta=self.delta, clock=8)

    def update(self, value: float) -> bool:
        before = self.test.estimation
        self.test.update(value)
        return self.test.drift_detected and (self.two_sided or self.test.estimation > before)


class DDM(Detector):
    """The drift detection method of Gama et al. 2004, for errors of 0 or 1."""

    watches = "errors"

    @checked
    def __init__(self, threshold: PositiveFloat = 3.5, warm_up: PositiveInt = 150, group: Name | None = None) -> None:
        self.threshold, self.warm_up, self.group = threshold, warm_up, group

    def start(self) -> None:
        from river.drift import binary

        self.test = binary.DDM(warm_start=self.warm_up, drift_threshold=self.threshold)

    def update(self, value: float) -> bool:
        self.test.update(bool(value))
        return self.test.drift_detected
