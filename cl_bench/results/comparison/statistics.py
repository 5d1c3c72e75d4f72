"""Means with error bars, and tests between methods."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from scipy.special import stdtr, stdtrit


def _mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    mean = statistics.fmean(values)
    return mean, math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def summarise(values: Sequence[float | None]) -> dict[str, Any]:
    """Mean, sample standard deviation and Student's 95% interval of the `n` values that are defined.

    >>> summarise([0.5, None])
    {'mean': 0.5, 'std': None, 'ci95': None, 'n': 1}
    """
    defined = [value for value in values if value is not None]
    if len(defined) < 2:
        return {"mean": defined[0] if defined else None, "std": None, "ci95": None, "n": len(defined)}
    mean, deviation = _mean_and_deviation(defined)
    reach = float(stdtrit(len(defined) - 1, 0.975)) * deviation / math.sqrt(len(defined))
    return {"mean": mean, "std": deviation, "ci95": [mean - reach, mean + reach], "n": len(defined)}


def paired_p_value(differences: Sequence[float]) -> float | None:
    """Two-sided, of Student's t-test that the mean difference is 0.

    Undefined where every seed gives the same difference, as when the seed changes nothing: that is one observation.
    """
    if len(differences) < 2:
        return None
    mean, deviation = _mean_and_deviation(differences)
    if deviation == 0:
        return 1.0 if mean == 0 else None
    return float(2 * stdtr(len(differences) - 1, -abs(mean) / deviation * math.sqrt(len(differences))))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction for testing all of these at once.

    >>> holm([0.125, 0.5, 0.03125])
    [0.25, 0.5, 0.09375]
    """
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted
