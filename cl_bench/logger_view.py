"""Sends a run's config and its results after each task to Lightning's loggers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, WandbLogger

from cl_bench.results.record import Record
from cl_bench.results.run_log import StageResult, View
from cl_bench.results.wandb_session import find_users_run
from cl_bench.results.wandb_view import UsersRunView, WandbView


def with_loggers(views: Sequence[View], loggers: Sequence[Logger], owned: bool) -> list[View]:
    """The views, and one for the loggers. They are `owned` if they came from a config, so that no user holds them."""
    views = list(views)
    opened = [logger.experiment for logger in loggers if isinstance(logger, WandbLogger)]
    for place, view in enumerate(views if opened else ()):
        # One W&B run is enough, unless the `wandb` keys ask for something else than the logger's.
        if isinstance(view, WandbView) and find_users_run(view.settings) is opened[0]:
            views[place] = UsersRunView(opened[0], view.settings)
    return [*views, LoggerView(loggers, opened if owned else [])] if loggers else views


class LoggerView(View):
    """The loggers get the steps from Lightning itself. This adds what is measured between two fits."""

    title = "Lightning's logger"

    def __init__(self, loggers: Sequence[Logger], wandb_runs: Sequence[Any]) -> None:
        self.loggers = loggers
        self.wandb_runs = wandb_runs
        """Those to end with this run. Lightning leaves them open, and a sweep's next job would log into them."""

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
        for run in self.wandb_runs:
            run.finish(exit_code=int(record["status"] != "finished"))
