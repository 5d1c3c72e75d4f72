"""A job that a cluster may stop and start again: it saves its place first, and later continues its own run."""

import os
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from cl_bench.cli.job import Job
from cl_bench.cli.outcome import Outcome, attempt
from cl_bench.errors import TerminatedError
from cl_bench.files import replacing
from cl_bench.stopping import RESUME_ADVICE


def attempt_own_run(job: Job, bookmark: Path) -> Outcome:
    """`bookmark` is a file of this job alone. It names the run's folder, once the job has begun one."""
    if bookmark.exists():
        job = replace(job, config={**job.config, "resume": os.fsdecode(bookmark.read_bytes())})

    def mark(folder: Path) -> None:
        with replacing(bookmark) as file:
            file.write(os.fsencode(folder.resolve()))

    return attempt(job, mark)


def attempt_under_submitit(job: Job, bookmark: Path) -> Outcome:
    """submitit ignores SIGTERM, and on its own signal requeues the job and exits. Here a checkpoint precedes both."""
    from submitit import JobEnvironment
    from submitit.core.utils import UncompletedJobError

    notice = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
    ignore_sigterm = signal.getsignal(signal.SIGTERM)
    noticed = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal noticed
        noticed = True
        if signal.getsignal(signal.SIGTERM) is ignore_sigterm:
            raise TerminatedError("Stopped by the scheduler.")
        # The task loop is listening, and stops once it has saved its place.
        signal.raise_signal(signal.SIGTERM)

    requeue: Any = signal.signal(notice, stop)
    try:
        with suppress(TerminatedError):
            while not noticed:
                # After a SIGTERM alone the run goes on from its checkpoint. To exit would be to forgo the requeue.
                with suppress(TerminatedError):
                    return attempt_own_run(job, bookmark)
    finally:
        signal.signal(notice, requeue)
    with suppress(UncompletedJobError):
        requeue(notice, None)
    advice = f"Raise hydra.launcher.timeout_min or max_num_timeout. {RESUME_ADVICE}"
    return Outcome(job.overrides, None, error=f"The job ran out of time too often to be requeued. {advice}")
