"""What each process of a run does. The first claims the folder and keeps the record; any others only train."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from cl_bench.assembly import Assembly, Parts, assemble
from cl_bench.errors import ConfigError
from cl_bench.first_record import as_it_began, assemble_and_state
from cl_bench.logger_view import LoggerView
from cl_bench.metrics.progress import Listener
from cl_bench.results.format_1 import is_early
from cl_bench.results.identity import differing_keys, run_keys
from cl_bench.results.record import Record, read_record
from cl_bench.results.resuming import claim_folder, is_complete, kept_defaults, require_same_data
from cl_bench.results.run_log import RunLog, View
from cl_bench.results.task_record import TaskRecorder
from cl_bench.results.views import show_finished
from cl_bench.trained import Result, load_run
from cl_bench.training.launch import losses_explained, torchrun_ranks
from cl_bench.training.loop import TaskLoop
from cl_bench.training.overheads import keep_freed_memory, threads
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.ranks import Ranks
from cl_bench.training.trainers import RunTrainer


@dataclass(frozen=True)
class _Orders:
    """What the first process tells the others."""

    folder: Path
    record: Record
    earlier: Record | None
    kept: dict[str, Any]


def lead(parts: Parts, trainer: RunTrainer, views: list[View]) -> Result:
    ranks = trainer.ranks
    settings = parts.settings
    as_given = parts
    if isinstance(settings.resume, Path):
        # Now, as data that an earlier version took may be refused today.
        parts = as_it_began(parts, read_record(settings.resume.expanduser()))
    ready, record = assemble_and_state(parts)
    with claim_folder(record, settings) as (folder, earlier):
        kept = {}
        # Under torchrun each process has been given its share of the cores.
        share = 1 if torchrun_ranks() else ranks.per_node
        count = settings.threads or max(torch.get_num_threads() // share, 1)
        if earlier is not None:
            kept = kept_defaults(record, earlier)
            if kept or is_early(earlier):
                ready, record = assemble_and_state(as_it_began(parts, earlier), kept)
            require_same_data(record, earlier, folder)
            # Sums are rounded differently at another thread count, so the run keeps the one it began with.
            count = settings.threads or earlier["environment"]["threads"]
        record["environment"]["threads"] = count
        ranks.from_first(_Orders(folder, record, earlier, kept))
        if earlier is not None and is_complete(earlier):
            show_finished(earlier, folder, settings)
            return load_run(folder, as_given.model, as_given.strategy, trainer.device)
        if ranks.highest(False)[0]:
            raise ConfigError("The processes were not all given the same run. The others say how theirs differs.")
        loop = _new_loop(parts, ready, trainer, folder, resumes=earlier is not None)
        if trainer.trainer.loggers:
            views = [*views, LoggerView(trainer.trainer.loggers)]
        log = RunLog(folder, record, views, parts.origin.started, earlier)
        with threads(count), globals_preserved(trainer.device), log, losses_explained():
            if parts.origin.on_start:
                parts.origin.on_start(folder)
            loop.run(TaskRecorder(log, ready.sequence, parts.metrics))
    ranks.from_first(log.record)
    return Result(log.record, folder, lambda: ready.learner, trainer.used_callbacks)


def follow(parts: Parts, ranks: Ranks) -> Result:
    trainer = RunTrainer(parts.trainer, parts.train, ranks)
    parts = replace(parts, device=trainer.device)
    orders: _Orders = ranks.from_first(None)  # type: ignore[assignment]
    if orders.earlier is not None:
        if is_complete(orders.earlier):
            return Result(orders.earlier, orders.folder, lambda: _stored_learner(parts, orders.folder))
        parts = as_it_began(parts, orders.earlier)
    differences = []
    if torchrun_ranks():  # Each node has its own command and its own copy of the data.
        ready, record = assemble_and_state(parts, orders.kept)
        # A module that each process has drawn for itself takes the first one's weights.
        differences = [key for key in differing_keys(run_keys(record), run_keys(orders.record)) if key != "weights"]
    else:
        ready = assemble(parts, orders.kept)
    if ranks.highest(bool(differences))[0]:
        raise ConfigError(f"The processes were not all given the same run. Here it differs in: {differences}.")
    loop = _new_loop(parts, ready, trainer, orders.folder, resumes=orders.earlier is not None)
    with threads(orders.record["environment"]["threads"]), globals_preserved(trainer.device):
        loop.run(Listener())
    return Result(ranks.from_first({}), orders.folder, lambda: ready.learner, trainer.used_callbacks)


def _new_loop(parts: Parts, ready: Assembly, trainer: RunTrainer, folder: Path, resumes: bool) -> TaskLoop:
    keep_freed_memory()
    loop = TaskLoop(
        ready.sequence, ready.learner, parts.optimizer, ready.train, trainer, parts.metrics, parts.settings.seed, folder
    )
    if resumes:
        loop.restore()
    return loop


def _stored_learner(parts: Parts, folder: Path) -> Any:
    return load_run(folder, parts.model, parts.strategy, parts.device).learner
