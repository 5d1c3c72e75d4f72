"""Summaries of evaluations made during training.

Each point lists the accuracies on the tasks seen by then, so its last entry is the task in training.

>>> points = [[0.5], [1.0], [0.25, 0.75], [0.75, 0.75]]
>>> anytime_accuracy(points), min_accuracy(points)
(0.6875, 0.25)
"""

from collections.abc import Sequence

from cl_bench.metrics.matrix import defined_mean


def anytime_accuracy(points: Sequence[Sequence[float]]) -> float | None:
    """Mean over the points of the average accuracy on the tasks seen by then (Caccia et al. 2022)."""
    return defined_mean([sum(point) / len(point) for point in points])


def min_accuracy(points: Sequence[Sequence[float]]) -> float | None:
    """min-ACC: mean over the old tasks of the lowest accuracy since each ended (De Lange et al. 2023)."""
    old_tasks = range(len(points[-1]) - 1 if points else 0)
    return defined_mean([min(point[task] for point in points if len(point) > task + 1) for task in old_tasks])
