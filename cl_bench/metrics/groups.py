"""Rates per group, and their spread. A group without the samples that a rate needs has NaN, never 0.

>>> counts = group_counts(targets=[1] * 20, predictions=[1] * 9 + [0] + [1] * 6 + [0] * 4,
...                       groups=[0] * 10 + [1] * 10, n_groups=3)
>>> accuracy = group_rates(counts)["accuracy"]
>>> accuracy.tolist(), worst_group(accuracy), round(group_gap(accuracy), 6)
([0.9, 0.6, nan], 0.6, 0.3)
"""

from collections.abc import Mapping
from typing import Any

import numpy as np


def group_counts(targets: Any, predictions: Any, groups: Any, n_groups: int) -> np.ndarray:
    """(groups, 2, 2): samples by whether the target is 1 and whether the prediction is right."""
    targets = np.asarray(targets)
    cells = 4 * np.asarray(groups, dtype=int) + 2 * (targets == 1) + (targets == np.asarray(predictions))
    return np.bincount(cells, minlength=4 * n_groups).reshape(n_groups, 2, 2)


def rate_fractions(counts: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Numerator and denominator of each rate. All but accuracy assume binary labels, with 1 as positive."""
    false_positive, true_negative = counts[..., 0, 0], counts[..., 0, 1]
    false_negative, true_positive = counts[..., 1, 0], counts[..., 1, 1]
    total, selected = counts.sum(axis=(-2, -1)), true_positive + false_positive
    return {
        "accuracy": (true_positive + true_negative, total),
        "true_positive_rate": (true_positive, true_positive + false_negative),
        "false_positive_rate": (false_positive, false_positive + true_negative),
        "precision": (true_positive, selected),
        "selection_rate": (selected, total),
    }


def group_rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):
        return {name: hits / trials for name, (hits, trials) in rate_fractions(counts).items()}


def wilson_interval(hits: Any, trials: Any) -> np.ndarray:
    """Wilson's 95% interval of a rate, along a new last axis; NaN without trials.

    >>> wilson_interval(9, 10).round(4).tolist()
    [0.5958, 0.9821]
    """
    hits, trials, z = np.asarray(hits, dtype=float), np.asarray(trials, dtype=float), 1.959963984540054
    with np.errstate(invalid="ignore"):
        reach = z * np.sqrt(hits * (trials - hits) / trials + z**2 / 4)
    return (np.stack([hits + z**2 / 2 - reach, hits + z**2 / 2 + reach], axis=-1) / (trials + z**2)[..., None]).clip(
        0, 1
    )


def _present(rates: Any) -> np.ndarray:
    rates = np.asarray(rates, dtype=float)
    return rates[~np.isnan(rates)]


def worst_group(rates: Any) -> float | None:
    present = _present(rates)
    return float(present.min()) if len(present) else None


def group_gap(rates: Any) -> float | None:
    """Highest minus lowest; undefined for fewer than two groups."""
    present = _present(rates)
    return float(np.ptp(present)) if len(present) > 1 else None


def parity_gaps(counts: np.ndarray) -> dict[str, float | None]:
    """The gaps of Hardt, Price and Srebro 2016 and demographic parity, as Fairlearn defines the differences."""
    return gaps_of_rates(group_rates(counts))


def gaps_of_rates(rates: Mapping[str, Any]) -> dict[str, float | None]:
    """`parity_gaps`, from each group's rates. A rate that is NaN is left out of its gap."""
    positives = group_gap(rates["true_positive_rate"])
    negatives = group_gap(rates["false_positive_rate"])
    return {
        "equal_opportunity_gap": positives,
        "equalized_odds_gap": None if positives is None or negatives is None else max(positives, negatives),
        "demographic_parity_gap": group_gap(rates["selection_rate"]),
    }
