"""This machine's share of a sweep: one long-lived process per core, or per GPU."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from threadpoolctl import threadpool_limits

from cl_bench.cli.gpus import assign_gpus, processes_of, show_only
from cl_bench.cli.job import Job
from cl_bench.cli.outcome import Outcome, attempt, record_failure
from cl_bench.cli.outlets import outlets
from cl_bench.errors import TerminatedError

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
_CONTEXT: Any = multiprocessing.get_context("forkserver" if _CAN_FORK else "spawn")


def start_importing(with_torch: bool) -> None:
    """Begin the workers' imports, which then go on while the driver composes the jobs."""
    if _CAN_FORK:
        from multiprocessing import forkserver

        _CONTEXT.set_forkserver_preload(
            ["cl_bench.cli.preload" if with_torch else "cl_bench.online_api", "cl_bench.cli.workers"]
        )
        forkserver.ensure_running()


def share_out(cores: int, gpus: int, n_jobs: int, asked: int | None) -> tuple[int, int]:
    """How many workers, and how many threads each.

    >>> share_out(cores=16, gpus=0, n_jobs=3, asked=None), share_out(cores=16, gpus=2, n_jobs=9, asked=None)
    ((3, 5), (2, 8))
    """
    workers = min(asked or gpus or cores, n_jobs)
    return workers, max(1, cores // workers)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _report_hardware(connection: Connection) -> None:
    import torch

    # PyTorch's count of threads heeds OMP_NUM_THREADS and leaves out hyper-threads.
    connection.send((min(_cores(), torch.get_num_threads()), torch.cuda.device_count()))


def _serve(connection: Connection, threads: int, gpus: range, online: bool) -> None:
    if gpus:
        show_only(gpus)
    if online:
        threadpool_limits(threads)
    else:
        import torch

        torch.set_num_threads(threads)
    # Out of the terminal's reach: the driver passes a Ctrl-C on as SIGTERM, once.
    if hasattr(os, "setpgrp"):
        os.setpgrp()
    threading.Thread(target=_stop_with_driver, daemon=True).start()
    try:
        with outlets():
            while (job := connection.recv()) is not None:
                connection.send(attempt(job))
    except (TerminatedError, EOFError, BrokenPipeError):
        pass
    finally:
        # A worker runs no exit handlers, and W&B's waits for its files to be complete.
        if (wandb := sys.modules.get("wandb")) is not None:
            wandb.teardown()


def _stop_with_driver() -> None:
    if (driver := multiprocessing.parent_process()) is not None:
        driver.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _start(target: Any, *args: Any) -> tuple[Any, Connection]:
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(target=target, args=(theirs, *args))
    process.start()
    theirs.close()
    return process, ours


def run_all(jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
    """Outcomes as they come. A worker that dies fails its job alone, and is replaced."""
    online = jobs[0].online
    cores, gpus = (_cores(), 0) if online else _start(_report_hardware)[1].recv()
    trainers = [job.config.get("trainer", {}) for job in jobs]
    places, gpus_each = assign_gpus(trainers, gpus)
    cores_each = max(job.config["threads"] or 1 for job in jobs) * max(map(processes_of, trainers))
    asked = jobs[0].config["workers"] or (None if places else max(1, cores // cores_each))
    n_workers, threads = share_out(cores, places, len(jobs), asked)
    waiting, processes = deque(jobs), []
    busy: dict[Any, tuple[int, Job]] = {}

    def hand_on(slot: int, connection: Any = None) -> None:
        if waiting and connection is None:
            first_gpu = slot % max(places, 1) * gpus_each
            process, connection = _start(_serve, threads, range(first_gpu, first_gpu + gpus_each), online)
            processes.append(process)
        if waiting:
            busy[connection] = slot, waiting.popleft()
        if connection is not None:
            with suppress(OSError):  # A worker that has just died is found out when it is read from.
                connection.send(busy[connection][1] if connection in busy else None)

    try:
        for slot in range(n_workers):
            hand_on(slot)
        while busy:
            ready: list[Any] = wait(list(busy))
            for connection in ready:
                slot, job = busy.pop(connection)
                try:
                    outcome = connection.recv()
                except (EOFError, OSError):
                    outcome, connection = (
                        record_failure(job, "The worker was killed, perhaps for lack of memory."),
                        None,
                    )
                hand_on(slot, connection)
                yield outcome
    except BaseException:
        for process in processes:
            process.terminate()
        raise
    finally:
        for process in processes:
            process.join()
