"""Drift detectors: on the loss, and on the inputs."""

from cl_bench.online.detectors.base import Detector, Periodic
from cl_bench.online.detectors.from_river import ADWIN, DDM, PageHinkley
from cl_bench.online.detectors.on_inputs import MMD, ClassifierTest, KolmogorovSmirnov
from cl_bench.online.detectors.on_loss import CUSUM, EMA, MovingWindow

__all__ = [
    "ADWIN",
    "CUSUM",
    "DDM",
    "EMA",
    "MMD",
    "ClassifierTest",
    "Detector",
    "KolmogorovSmirnov",
    "MovingWindow",
    "PageHinkley",
    "Periodic",
]
