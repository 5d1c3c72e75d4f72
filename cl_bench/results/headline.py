"""The metric that leads a run's console, its comparison, its W&B summary and its tuning."""

from typing import Any

from cl_bench.metrics.matrix import stage_accuracies
from cl_bench.results.record import Record, is_online

ONLINE_HEADLINES = ("total_cost", "accuracy", "dynamic_regret", "static_regret", "total_loss")
"""In order of precedence. The cost leads only where a run adapts."""


def headline(record: Record) -> str:
    """The name of the record's leading metric: what papers on its setting report.

    >>> headline({"setting": "class"}), headline({"setting": "task"})
    ('final_accuracy', 'average_accuracy')
    """
    if not is_online(record):
        return "final_accuracy" if record["setting"] == "class" else "average_accuracy"
    metrics = record["metrics"]
    candidates = ONLINE_HEADLINES if "retrainings" in metrics else ONLINE_HEADLINES[1:]
    return next((name for name in candidates if name in metrics), "total_loss")


def headline_first(metrics: dict[str, Any], record: Record) -> dict[str, Any]:
    name = headline(record)
    return {name: metrics[name], **metrics} if name in metrics else metrics


def headline_curve(record: Record) -> list[float | None]:
    """The task track's headline after each stage so far, whichever metrics the run takes."""
    by_sample = headline(record) == "final_accuracy"
    weights = [task["test_samples"] if by_sample else 1 for task in record["tasks"]]
    return stage_accuracies(record["accuracy_matrix"], weights)
