"""The metric plugin that tells for whom a model works, and for whom it forgets."""

from typing import Any

import numpy as np

from cl_bench.metrics.base import History, Metric, Stage
from cl_bench.metrics.groups import (
    group_counts,
    group_gap,
    group_rates,
    parity_gaps,
    rate_fractions,
    wilson_interval,
    worst_group,
)


class Fairness(Metric):
    """Accuracy and forgetting per group, the worst group, and the gaps between groups.

    At each stage, a group is judged on its test samples in the tasks seen so far.
    """

    def measure(self, stage: Stage) -> dict[str, np.ndarray]:
        """Counts for each (task, group) cell that has samples. Cells of earlier tasks come first."""
        seen = range(stage.index + 1)
        n_groups = stage.sequence.spec.n_groups
        counts = np.stack(
            [group_counts(stage.targets[t], stage.predictions[t], stage.groups[t], n_groups) for t in seen]
        )
        tasks, groups = np.nonzero(counts.sum(axis=(2, 3)))
        return {"groups": groups, "counts": counts[tasks, groups]}

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        counts = _by_group(measurements[-1], len(history.group_names))
        accuracy = group_rates(counts)["accuracy"]
        least_kept = worst_group(-_group_forgetting(measurements, len(counts)))
        return {
            "worst_group_accuracy": worst_group(accuracy),
            "group_accuracy_gap": group_gap(accuracy),
            "worst_group_forgetting": None if least_kept is None else 0.0 - least_kept,
            **(parity_gaps(counts) if history.binary_groups else {}),
        }

    def describe(self, history: History, measurements: list[Any]) -> dict[str, Any]:
        counts = np.stack([_by_group(measured, len(history.group_names)) for measured in measurements], axis=1)
        rates = group_rates(counts)
        shown = list(rates) if history.binary_groups else ["accuracy"]
        fractions = rate_fractions(counts)
        intervals = {rate: wilson_interval(*fractions[rate]) for rate in shown}
        forgetting = _group_forgetting(measurements, len(counts))
        return {
            "groups": {
                name: {
                    "count": counts[group, -1].sum(),
                    **{rate: rates[rate][group] for rate in shown},
                    "forgetting": forgetting[group],
                    "trials": {rate: fractions[rate][1][group] for rate in shown},
                    "ci95": {rate: intervals[rate][group] for rate in shown},
                }
                for group, name in enumerate(history.group_names)
            }
        }


def _by_group(measured: dict[str, Any] | None, n_groups: int) -> np.ndarray:
    counts = np.zeros((n_groups, 2, 2), dtype=int)
    if measured is not None:
        np.add.at(counts, measured["groups"], measured["counts"])
    return counts


def _group_forgetting(measurements: list[Any], n_groups: int) -> np.ndarray:
    """Each group's fall from its best earlier accuracy, task by task, so that like samples are compared."""
    earlier = measurements[:-1]
    if not earlier or None in earlier:
        return np.full(n_groups, np.nan)
    groups = earlier[-1]["groups"]
    best = np.zeros(len(groups))
    for measured in earlier:
        right = np.array(measured["counts"])[:, :, 1].sum(axis=1)
        best[: len(right)] = np.maximum(best[: len(right)], right)
    final = np.array(measurements[-1]["counts"])[: len(groups)]
    lost = np.bincount(groups, best - final[:, :, 1].sum(axis=1), n_groups)
    with np.errstate(invalid="ignore"):
        return lost / np.bincount(groups, final.sum(axis=(1, 2)), n_groups)
