"""Two-sample tests on the inputs, which need no labels. They cannot see a change in the labels alone."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import bdtrc, kolmogorov

from cl_bench.online.detectors.base import Detector
from cl_bench.online.kernels import gaussian_kernel
from cl_bench.online.regression import fit_logistic, with_squares
from cl_bench.options import Name, checked


class _TwoSample(Detector):
    """Sets each further `window` inputs against the first, and fires at a p-value of `level` or less."""

    watches = "inputs"

    @checked
    def __init__(
        self,
        window: Annotated[int, Field(ge=4, le=2000)] = 100,
        level: Annotated[float, Field(ge=1e-5, lt=1)] = 0.003,
        group: Name | None = None,
    ) -> None:
        self.window, self.level, self.group = window, level, group

    def start(self) -> None:
        self.rows: list[np.ndarray] = []

    def p_value(self, both: np.ndarray) -> float:
        """`both` is the reference window, and then the latest."""
        raise NotImplementedError

    def update(self, value: np.ndarray) -> bool:
        self.rows.append(value)
        if len(self.rows) < 2 * self.window:
            return False
        both = np.array(self.rows)
        del self.rows[self.window :]
        varying = both[:, np.ptp(both, axis=0) > 0]
        return bool(varying.size and self.p_value(varying) <= self.level)


class KolmogorovSmirnov(_TwoSample):
    """Each input on its own, with Bonferroni's correction (Rabanser, Günnemann and Lipton 2019)."""

    name = "ks"

    def p_value(self, both: np.ndarray) -> float:
        order = both.argsort(0)
        ends_a_tie = np.diff(np.take_along_axis(both, order, 0), axis=0, append=np.inf) > 0
        distance = np.abs(np.where(order < self.window, 1, -1).cumsum(0))[ends_a_tie].max() / self.window
        return float(kolmogorov(distance * math.sqrt(self.window / 2)) * both.shape[1])


class MMD(_TwoSample):
    """Maximum mean discrepancy with a Gaussian kernel, against random permutations (Gretton et al. 2012)."""

    def p_value(self, both: np.ndarray) -> float:
        kernel, sides = gaussian_kernel(both / both.std(0)), np.repeat([1.0, -1.0], self.window)
        observed, needed, as_large = sides @ kernel @ sides, math.ceil(2 / self.level), 0
        # In lots that grow, as a few permutations show most windows to be ordinary.
        done = 0
        while lot := min(max(done, 8), 256, needed - done):
            done += lot
            shuffled = self.rng.permuted(np.broadcast_to(sides, (lot, len(sides))), axis=1)
            as_large += int((np.vecdot(shuffled @ kernel, shuffled) >= observed).sum())
            if as_large > 1:
                return 1.0
        return (1 + as_large) / (1 + needed)


class ClassifierTest(_TwoSample):
    """Whether a classifier fitted on half of both windows tells the other half apart (Lopez-Paz and Oquab 2017)."""

    def p_value(self, both: np.ndarray) -> float:
        x, is_latest = with_squares(both), np.arange(len(both)) >= self.window
        coefficients = fit_logistic(x[::2], is_latest[::2], np.ones(self.window), penalty=1.0)
        right = int(((x[1::2] @ coefficients > 0) == is_latest[1::2]).sum())
        return float(bdtrc(right - 1, self.window, 0.5))
