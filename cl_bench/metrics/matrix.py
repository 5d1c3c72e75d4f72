"""Summaries of an accuracy matrix.

`matrix[i][j]` is the accuracy on task i after training on task j: rows are tasks and columns are stages.
Pass the first k columns for the value after k stages. An entry that was not measured is None or NaN, and
a summary that is undefined, or rests on such an entry, is None.

>>> matrix = [[0.6, 0.9, 0.5], [0.0, 0.8, 0.85], [0.0, 0.0, 0.95]]
>>> [round(summary(matrix), 4) for summary in (average_accuracy, forgetting, backward_transfer)]
[0.7667, 0.175, -0.025]
"""

from typing import Any

import numpy as np


def defined_mean(values: Any) -> float | None:
    values = np.asarray(values, dtype=float)
    return float(values.mean()) if values.size and not np.isnan(values).any() else None


def _seen(matrix: Any) -> np.ndarray:
    """The square part: the tasks that have been trained on."""
    array = np.asarray(matrix, dtype=float)
    if array.ndim != 2 or not 0 < array.shape[1] <= array.shape[0]:
        raise ValueError(f"Expected a row per task and a column per finished stage, not the shape {array.shape}.")
    return array[: array.shape[1]]


def average_accuracy(matrix: Any) -> float | None:
    """Mean accuracy on the tasks seen so far, after the last stage (Lopez-Paz and Ranzato 2017)."""
    return defined_mean(_seen(matrix)[:, -1])


def stage_accuracies(matrix: Any, test_sizes: Any) -> list[float | None]:
    """After each stage, the accuracy over all the test samples of the tasks seen by then.

    `test_sizes` has each task's number of test samples.

    >>> stage_accuracies([[1.0, 0.0], [0.0, 1.0]], test_sizes=[800, 200])
    [1.0, 0.2]
    """
    seen = _seen(matrix)
    sizes = np.asarray(test_sizes, dtype=float)
    if sizes.ndim != 1 or len(sizes) < len(seen) or not (sizes > 0).all():
        raise ValueError(f"Expected a positive number of test samples for each task, not {test_sizes!r}.")
    sizes = sizes[: len(seen)]
    accuracies = np.triu(seen * sizes[:, None]).sum(axis=0) / sizes.cumsum()
    return [None if np.isnan(accuracy) else accuracy for accuracy in accuracies.tolist()]


def final_accuracy(matrix: Any, test_sizes: Any) -> float | None:
    """Accuracy over all the test samples of the tasks seen so far, after the last stage."""
    return stage_accuracies(matrix, test_sizes)[-1]


def average_incremental_accuracy(matrix: Any, test_sizes: Any) -> float | None:
    """Mean of `final_accuracy` over the stages, the first included (Rebuffi et al. 2017)."""
    return defined_mean(stage_accuracies(matrix, test_sizes))


def plasticity(matrix: Any) -> float | None:
    """Mean accuracy on each task right after training on it."""
    return defined_mean(_seen(matrix).diagonal())


def stability(matrix: Any) -> float | None:
    """Mean accuracy on the old tasks, after the last stage."""
    return defined_mean(_seen(matrix)[:-1, -1])


def backward_transfer(matrix: Any) -> float | None:
    """Mean change in the old tasks' accuracy since each was trained (Lopez-Paz and Ranzato 2017)."""
    seen = _seen(matrix)
    return defined_mean((seen[:, -1] - seen.diagonal())[:-1])


def forward_transfer(matrix: Any, untrained: Any) -> float | None:
    """Mean accuracy on each task just before its training, less the untrained model's (the same paper)."""
    just_before = _seen(matrix).diagonal(-1)
    return defined_mean(just_before - np.asarray(untrained, dtype=float)[1 : len(just_before) + 1])


def forgetting(matrix: Any) -> float | None:
    """Mean fall of the old tasks from their best earlier accuracy; may be negative (Chaudhry et al. 2018)."""
    seen = _seen(matrix)
    return defined_mean([row[task:-1].max() - row[-1] for task, row in enumerate(seen[:-1])])
