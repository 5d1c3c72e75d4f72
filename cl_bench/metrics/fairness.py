"""The metric plugin that tells for whom a model works, and for whom it forgets."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import PositiveInt

from cl_bench.metrics.base import History, Metric, Stage
from cl_bench.metrics.groups import (
    gaps_of_rates,
    group_counts,
    group_gap,
    group_rates,
    rate_fractions,
    wilson_interval,
    worst_group,
)
from cl_bench.metrics.quantity import HIGHER_RATE, LOWER_RATE, Quantity
from cl_bench.options import checked

MIN_SAMPLES = 10
GAPS = ("group_accuracy_gap", "equal_opportunity_gap", "equalized_odds_gap", "demographic_parity_gap")
Groups = dict[str, dict[str, Any]]
"""The record's `groups`."""


class Fairness(Metric):
    """Accuracy and forgetting per group, the worst group, and the gaps between groups.

    At each stage, a group is judged on its test samples in the tasks seen so far. A rate that rests on fewer than
    `min_samples` of them (10 if None) is recorded, but sets neither the worst group nor a gap.
    """

    quantities: Mapping[str, Quantity] = {
        "worst_group_accuracy": HIGHER_RATE,
        "worst_group_forgetting": LOWER_RATE,
        **dict.fromkeys(GAPS, LOWER_RATE),
    }
    min_samples = MIN_SAMPLES

    @checked
    def __init__(self, min_samples: PositiveInt | None = None) -> None:
        self.min_samples = min_samples or MIN_SAMPLES

    def measure(self, stage: Stage) -> dict[str, np.ndarray]:
        """For each (task, group) cell that has samples: its group, its four counts, and the most it ever had right.

        Cells of earlier tasks come first.
        """
        seen = range(stage.index + 1)
        n_groups = stage.sequence.spec.n_groups
        tasks = np.repeat(seen, [len(stage.groups[t]) for t in seen])
        cells, cell_of_sample = np.unique(
            tasks * n_groups + np.concatenate(stage.groups[: len(seen)]), return_inverse=True
        )
        targets = np.concatenate(stage.targets[: len(seen)])
        predictions = np.concatenate(stage.predictions[: len(seen)])
        # Flat, as a checkpoint takes long over many small lists.
        measured = {
            "groups": cells % n_groups,
            "counts": group_counts(targets, predictions, cell_of_sample, len(cells)).ravel(),
        }
        measured["best"] = _most_right([*stage.earlier, measured])
        if stage.sequence.spec.own_groups:
            # Rotations and permutations test the same rows in every task, which makes a group no larger.
            pairs = [stage.sequence.test[t].rows.cpu().numpy() * n_groups + stage.groups[t] for t in seen]
            measured["rows"] = np.bincount(np.unique(np.concatenate(pairs)) % n_groups, minlength=n_groups)
        return measured

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        # The last two stages hold every denominator that is needed.
        groups = _groups(history, measurements, stages=slice(-2, None))
        return {
            **judge_groups(groups, -1, self.min_samples),
            "worst_group_forgetting": worst_forgetting(groups, self.min_samples),
        }

    def describe(self, history: History, measurements: list[Any]) -> dict[str, Any]:
        groups = _groups(history, measurements, stages=slice(None))
        return {"groups": groups, "small_groups": small_groups(groups, self.min_samples)}

    def curve_points(self, history: History, measurement: Any) -> dict[str, dict[str, float | None]]:
        accuracies = group_rates(_by_group(measurement, len(history.group_names)))["accuracy"]
        return {"group_accuracy": dict(zip(history.group_names, accuracies.tolist(), strict=True))}


def judge_groups(groups: Groups, stage: int, minimum: int) -> dict[str, float | None]:
    """The worst group and the gaps at a stage, over the rates whose denominator is at least `minimum`."""
    rates = {
        rate: [group[rate][stage] if _samples(group, rate, stage) >= minimum else None for group in groups.values()]
        for rate in next(iter(groups.values()))["trials"]
    }
    return {
        "worst_group_accuracy": worst_group(rates["accuracy"]),
        "group_accuracy_gap": group_gap(rates["accuracy"]),
        **(gaps_of_rates(rates) if "true_positive_rate" in rates else {}),
    }


def worst_forgetting(groups: Groups, minimum: int) -> float | None:
    """The most that a group forgot, of those with at least `minimum` test samples in the old tasks."""
    judged = [group["forgetting"] for group in groups.values() if _denominators(group)["forgetting"] >= minimum]
    return max(judged, default=None)


def small_groups(groups: Groups, minimum: int) -> dict[str, Any]:
    """The record's `small_groups`: by group, the final rates that rest on too few samples, and on how many."""
    left_out = {
        name: {rate: samples for rate, samples in _denominators(group).items() if 0 < samples < minimum}
        for name, group in groups.items()
    }
    return {"minimum": minimum, "left_out": {name: rates for name, rates in left_out.items() if rates}}


def _samples(group: dict[str, Any], rate: str, stage: int) -> int:
    """A rate's denominator, with each test row counted once however many tasks show it."""
    trials = group["trials"]
    shown = trials["accuracy"][stage]
    if "rows" not in group or not shown:
        return int(trials[rate][stage])
    return math.ceil(trials[rate][stage] * group["rows"][stage] / shown)


def _denominators(group: dict[str, Any]) -> dict[str, int]:
    """The number of samples behind each of a group's final rates that enter the worst group or a gap."""
    measured = group["forgetting"] is not None and not np.isnan(group["forgetting"])
    finals = {rate: _samples(group, rate, -1) for rate in group["trials"] if rate != "precision"}
    return finals | {"forgetting": _samples(group, "accuracy", -2) if measured else 0}


def _groups(history: History, measurements: list[Any], stages: slice) -> Groups:
    counts = np.stack([_by_group(measured, len(history.group_names)) for measured in measurements[stages]], axis=1)
    rows = counts.sum(axis=(2, 3))
    for stage, measured in enumerate(measurements[stages]):
        if measured is not None and "rows" in measured:
            rows[:, stage] = measured["rows"]
    rates = group_rates(counts)
    shown = list(rates) if history.binary_groups else ["accuracy"]
    fractions = rate_fractions(counts)
    intervals = {rate: wilson_interval(*fractions[rate]) for rate in shown}
    forgetting = _group_forgetting(measurements, len(counts))
    return {
        name: {
            "count": counts[group, -1].sum(),
            **{rate: rates[rate][group] for rate in shown},
            "forgetting": forgetting[group],
            "rows": rows[group],
            "trials": {rate: fractions[rate][1][group] for rate in shown},
            "ci95": {rate: intervals[rate][group] for rate in shown},
        }
        for group, name in enumerate(history.group_names)
    }


def _by_group(measured: dict[str, Any] | None, n_groups: int) -> np.ndarray:
    counts = np.zeros((n_groups, 2, 2), dtype=int)
    if measured is not None:
        np.add.at(counts, measured["groups"], _cell_counts(measured))
    return counts


def _cell_counts(measured: dict[str, Any]) -> np.ndarray:
    return np.reshape(measured["counts"], (-1, 2, 2))


def _most_right(measurements: list[Any]) -> np.ndarray:
    """For each cell of the last stage, the most samples that any stage had right."""
    best = np.zeros(len(measurements[-1]["groups"]), dtype=int)
    for measured in filter(None, reversed(measurements)):
        # A stage's `best` covers those before it. An older version's checkpoint has none.
        right = measured["best"] if "best" in measured else _cell_counts(measured)[:, :, 1].sum(axis=1)
        best[: len(right)] = np.maximum(best[: len(right)], right)
        if "best" in measured:
            break
    return best


def _group_forgetting(measurements: list[Any], n_groups: int) -> np.ndarray:
    """Each group's fall from its best earlier accuracy, task by task, so that like samples are compared."""
    earlier = measurements[:-1]
    if not earlier or None in earlier:
        return np.full(n_groups, np.nan)
    groups = earlier[-1]["groups"]
    best = _most_right(earlier)
    final = _cell_counts(measurements[-1])[: len(groups)]
    lost = np.bincount(groups, best - final[:, :, 1].sum(axis=1), n_groups)
    with np.errstate(invalid="ignore"):
        return lost / np.bincount(groups, final.sum(axis=(1, 2)), n_groups)
