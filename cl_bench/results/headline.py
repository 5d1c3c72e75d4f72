"""The metric that leads a run's console, its comparison, its W&B summary and its tuning."""

from typing import Any

from cl_bench.metrics.matrix import stage_accuracies
from cl_bench.results.tracks import Record, track_of


def headline(record: Record) -> str:
    """The name of the record's leading metric: what papers on its setting report.

    >>> headline({"setting": "class"}), headline({"setting": "task"})
    ('final_accuracy', 'average_accuracy')
    """
    return track_of(record).headline(record)


def headline_first(metrics: dict[str, Any], record: Record) -> dict[str, Any]:
    name = headline(record)
    return {name: metrics[name], **metrics} if name in metrics else metrics


def headline_curve(record: Record) -> list[float | None]:
    """The task track's headline after each stage so far, whichever metrics the run takes."""
    by_sample = headline(record) == "final_accuracy"
    weights = [task["test_samples"] if by_sample else 1 for task in record["tasks"]]
    return stage_accuracies(record["accuracy_matrix"], weights)
