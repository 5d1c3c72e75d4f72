"""Chooses the views that a run's settings ask for."""

from collections.abc import Mapping
from pathlib import Path

from cl_bench.metrics import Metric
from cl_bench.results.console import Console
from cl_bench.results.record import Record
from cl_bench.results.run_log import View
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.results.wandb_session import choose_mode, find_users_run, refuse_used_id
from cl_bench.results.wandb_view import UsersRunView, WandbView


def choose_views(
    settings: RunSettings, wandb: WandbSettings, metrics: Mapping[str, Metric] | None = None
) -> list[View]:
    """In the order in which they finish: the tables first, and the figures before W&B, which logs them."""
    views: list[View] = [] if settings.quiet else [Console()]
    if settings.figures:
        from cl_bench.results.figures import TASK_DRAWINGS, Figures
        from cl_bench.results.online_figures import ONLINE_DRAWINGS

        own = {name: metric.draw for name, metric in (metrics or {}).items()}
        views.append(Figures({**TASK_DRAWINGS, **ONLINE_DRAWINGS, **own}))
    if (users_run := find_users_run(wandb)) is not None:
        if not users_run.disabled:
            views.append(UsersRunView(users_run, wandb))
    elif (mode := choose_mode(wandb)) != "disabled":
        if not settings.resume:
            refuse_used_id(wandb)
        views.append(WandbView(mode, wandb, settings.quiet))
    return views


def show_finished(record: Record, folder: Path, settings: RunSettings) -> None:
    if not settings.quiet:
        print("This run has finished already, so resume has nothing to do.")
        Console().finish(record, folder)
