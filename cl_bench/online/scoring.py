"""The online track's formulas, on plain arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from cl_bench.metrics.matrix import defined_mean


def regret(losses: Any, comparator_losses: Any) -> np.ndarray:
    """Summed over the first axis, for the rounds whose loss has arrived: the others are NaN.

    >>> round(float(regret([0.6, 0.4, 0.9, 0.5], [0.5, 0.35, 0.6, 0.45])), 9)
    0.5
    """
    return np.nansum(np.asarray(losses, dtype=float) - np.asarray(comparator_losses, dtype=float), axis=0)


def growth_exponent(rounds: np.ndarray, regrets: np.ndarray) -> dict[str, Any] | None:
    """The slope of log mean regret on log rounds, over the last two decades; `regrets` is (points, repeats).

    The 95% interval is a bootstrap over the repeats. Undefined unless the mean is positive throughout.
    """
    late = np.unique(np.searchsorted(rounds, np.geomspace(max(rounds[-1] / 100, 10), rounds[-1], 15) - 1e-6))
    late = late[late < len(rounds)]
    if len(late) < 3 or (regrets[late].mean(1) <= 0).any():
        return None
    repeats = regrets.shape[1]
    resampled = regrets[late] @ np.random.default_rng(0).multinomial(repeats, [1 / repeats] * repeats, 400).T / repeats
    means = np.column_stack([regrets[late].mean(1), resampled[:, (resampled > 0).all(0)]])
    slopes, intercepts = np.polyfit(np.log(rounds[late]), np.log(means), 1)
    interval = np.percentile(slopes[1:], [2.5, 97.5]) if repeats > 1 and len(slopes) > 1 else None
    return {"exponent": slopes[0], "ci95": interval, "scale": np.exp(intercepts[0]), "from_round": rounds[late[0]]}


def detection_scores(
    alarms: Sequence[Sequence[int]], changes: Sequence[int], rounds: int, lag: int = 0
) -> dict[str, float | None]:
    """The first alarm from a change until the next one detects it; every other alarm is false. Means over repeats.

    An alarm belongs to the round that raised it, and is heard `lag` rounds later.

    >>> detection_scores([[5, 14, 17]], changes=[10, 20], rounds=30)
    {'detection_delay': 4.0, 'miss_rate': 0.5, 'false_alarms': 2.0}
    """
    delays = []
    for raised in alarms:
        firsts = np.append(raised, np.inf)[np.searchsorted(raised, changes)]
        delays += [
            first + lag - start
            for first, (start, end) in zip(firsts, pairwise([*changes, rounds]), strict=True)
            if first < end
        ]
    return {
        "detection_delay": defined_mean(delays),
        "miss_rate": 1 - len(delays) / (len(alarms) * len(changes)) if len(changes) else None,
        "false_alarms": (sum(map(len, alarms)) - len(delays)) / len(alarms),
    }


def periodic_alarms(alarms: Sequence[Sequence[int]], rounds: int) -> list[list[int]]:
    """As many alarms on average, at fixed intervals, with their offsets spread evenly over the repeats."""
    total = sum(map(len, alarms))
    if not total:
        return [[] for _ in alarms]
    interval = rounds * len(alarms) / total
    return [
        np.arange((n + 0.5) / len(alarms) * interval, rounds, interval).astype(int).tolist() for n in range(len(alarms))
    ]


def recovery_bins(changes: Sequence[int], rounds: int) -> np.ndarray:
    """Where bins end that start afresh at each change: 10 rounds wide, or a twentieth of the time since it.

    So a recovery is timed as finely in a long run as in a short one, from few bins.

    >>> recovery_bins([25], rounds=50).tolist()
    [10, 20, 25, 35, 45, 50]
    """
    ends = []
    for change, after in pairwise([0, *changes, rounds]):
        end = change
        while end < after:
            ends.append(end := min(end + max(10, (end - change) // 20), after))
    return np.array(ends)


def recovery_times(ends: np.ndarray, losses: np.ndarray, changes: Sequence[int]) -> list[float | None]:
    """For each change, the rounds until four fifths of the rise in the loss are gone; None if they never are.

    `losses` are means over the bins that end at the rounds `ends`, among which are the changes.
    """
    times: list[float | None] = []
    edges = [0, *changes, ends[-1]]
    for before, change, after in zip(edges, edges[1:], edges[2:], strict=False):
        middle, first, last = np.searchsorted(ends, [(before + change) // 2, change, after], side="right")
        rise = losses[first:last] - losses[middle:first].mean()
        settled = (np.arange(len(rise)) >= rise.argmax()) & (rise <= max(rise.max(), 0) / 5)
        times.append(float(ends[first + settled.argmax()] - change) if settled.any() else None)
    return times


def gini(shares: np.ndarray) -> np.ndarray:
    """0 if all along the last axis are equal, and near 1 if one has everything.

    >>> float(gini(np.array([0, 0, 0, 8])))
    0.75
    """
    n = shares.shape[-1]
    return np.sort(shares) @ (2 * np.arange(1, n + 1) - n - 1) / (n * shares.sum(-1))
