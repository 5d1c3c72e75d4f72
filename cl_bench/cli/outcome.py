"""Runs one job of a sweep, where a failure is a result and not the end."""

import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cl_bench.cli.build import run_job
from cl_bench.cli.job import Job
from cl_bench.cli.objective import read_objective
from cl_bench.cli.refusals import as_refusal
from cl_bench.errors import TerminatedError, UserError
from cl_bench.results.provenance import environment
from cl_bench.results.record import new_folder, new_record
from cl_bench.results.run_log import RunLog
from cl_bench.results.settings import RunSettings, WandbSettings
from cl_bench.results.views import choose_views


@dataclass(frozen=True)
class Outcome:
    overrides: list[str]
    folder: str | None
    objective: float | None = None
    error: str | None = None
    refused: bool = False
    """Whether the job's config was wrong, so that it never started."""
    shown: str = ""
    """The objective's name and value, for a progress line."""


def attempt(job: Job, on_start: Callable[[Path], None] | None = None) -> Outcome:
    """`on_start` is told the run's folder, as soon as there is a record in it."""
    job = replace(job, config={**job.config, "quiet": True})
    folder: Path | None = None

    def note_folder(claimed: Path) -> None:
        nonlocal folder
        folder = claimed.resolve()
        if on_start:
            on_start(claimed)

    try:
        result = run_job(job, note_folder)
    except TerminatedError:
        raise
    except Exception as error:
        refusal = error if isinstance(error, UserError) else as_refusal(error)
        reason = traceback.format_exc().strip() if refusal is None else str(refusal)
        if folder is None:
            return record_failure(job, reason)
        return Outcome(job.overrides, str(folder), error=reason)
    value, shown = read_objective(result.record, job.config["objective"])
    return Outcome(job.overrides, str(result.folder.resolve()), value, shown=shown)


def record_failure(job: Job, reason: str) -> Outcome:
    """Leave a failed record, and a failed W&B run, for a job that could not leave its own."""
    settings = RunSettings.parse({**job.run_settings, "quiet": True})
    record = new_record(**job.names, config=job.config, environment=environment(job.command))
    folder: Path | None = None
    with suppress(UserError):
        folder = new_folder(settings.output_dir.expanduser(), record).resolve()
        with RunLog(
            folder, record, choose_views(settings, WandbSettings.parse(job.config["wandb"])), time.perf_counter()
        ):
            raise UserError(reason)
    return Outcome(job.overrides, None if folder is None else str(folder), error=reason)
