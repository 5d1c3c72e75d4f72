"""Sends a run's config and its results after each task to Lightning's loggers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from cl_bench.results.record import Record
from cl_bench.results.run_log import View


class LoggerView(View):
    """The loggers get the steps from Lightning itself. This adds what is measured between two fits."""

    title = "Lightning's logger"

    def __init__(self, loggers: Sequence[Logger]) -> None:
        self.loggers = loggers

    def start(self, record: Record, folder: Path) -> None:
        for logger in self.loggers:
            logger.log_hyperparams(record["config"])

    def update(self, record: Record) -> None:
        scores = {f"task_{task + 1}": row[-1] for task, row in enumerate(record["accuracy_matrix"])}
        values: dict[str, Any] = {f"task_accuracy/{name}": score for name, score in scores.items()}
        values |= {f"stage/{name}": value for name, value in record["metrics"].items()}
        values["task"] = len(record["accuracy_matrix"][0])
        # Lightning logs a step under the number of the steps before it.
        step = max(sum(task["steps"] or 0 for task in record["tasks"]) - 1, values["task"] - 1)
        for logger in self.loggers:
            logger.log_metrics({name: value for name, value in values.items() if value is not None}, step)
            logger.save()

    def finish(self, record: Record, folder: Path) -> None:
        for logger in self.loggers:
            logger.finalize("success" if record["status"] == "finished" else "failed")
