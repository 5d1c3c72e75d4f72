"""Sends a run's config and its results after each task to Lightning's loggers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger

from cl_bench.results.record import Record
from cl_bench.results.run_log import StageResult, View


class LoggerView(View):
    """The loggers get the steps from Lightning itself. This adds what is measured between two fits."""

    title = "Lightning's logger"

    def __init__(self, loggers: Sequence[Logger]) -> None:
        self.loggers = loggers

    def start(self, record: Record, folder: Path) -> None:
        for logger in self.loggers:
            logger.log_hyperparams(record["config"])

    def stage(self, result: StageResult) -> None:
        values: dict[str, Any] = {f"task_accuracy/task_{task + 1}": one for task, one in enumerate(result.accuracies)}
        values |= {f"stage/{name}": value for name, value in result.metrics.items()}
        values["task"] = result.task + 1
        # Lightning logs a step under the number of the steps before it.
        step = max(result.steps - 1, result.task)
        for logger in self.loggers:
            logger.log_metrics({name: value for name, value in values.items() if value is not None}, step)
            logger.save()

    def finish(self, record: Record, folder: Path) -> None:
        for logger in self.loggers:
            logger.finalize("success" if record["status"] == "finished" else "failed")
