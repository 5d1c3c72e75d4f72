"""Made-up data, whose right answers are known."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from cl_bench.data.arrays import from_arrays
from cl_bench.data.dataset import Dataset
from cl_bench.options import checked


@checked
def two_groups(samples: PositiveInt = 100_000, separation: PositiveFloat = 1.0) -> Dataset:
    """Two groups that are alike in every way. The inputs are the group and a score from N(±separation, 1).

    If a share r of group b's positives is removed, the best classifier's true positive rate falls, in that
    group alone, from Phi(s) to Phi(s + ln(1 - r) / 2s).
    """
    rng = np.random.default_rng(0)
    y, in_b = rng.random(samples) < 0.5, rng.random(samples) < 0.4
    x = np.stack([rng.normal(np.where(y, separation, -separation)), in_b], axis=1)
    return from_arrays({"x": x, "y": y, "group": np.where(in_b, "b", "a")}, "two_groups")


@checked
def blobs(classes: PositiveInt = 6, samples_per_class: PositiveInt = 500) -> Dataset:
    """Round clouds of points on a circle in the plane."""
    y = np.arange(classes).repeat(samples_per_class)
    centres = 2 * np.stack([np.cos(2 * np.pi * y / classes), np.sin(2 * np.pi * y / classes)], axis=1)
    return from_arrays({"x": np.random.default_rng(0).normal(centres, 2.4 / classes), "y": y}, "blobs")
