"""What each process of a run does. The first claims the folder and keeps the record; any others only train."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cl_bench.assembly import Assembly, Parts, assemble
from cl_bench.description import Origin
from cl_bench.errors import ConfigError
from cl_bench.first_record import as_it_began, assemble_and_state
from cl_bench.logger_view import with_loggers
from cl_bench.metrics.progress import Listener
from cl_bench.results.format_1 import is_early
from cl_bench.results.identity import differing_keys, run_keys
from cl_bench.results.record import Record, read_record
from cl_bench.results.resuming import claim_folder, is_complete, kept_defaults, require_same_data
from cl_bench.results.run_log import RunLog, View
from cl_bench.results.settings import WandbSettings
from cl_bench.results.task_record import TaskRecorder
from cl_bench.results.views import choose_views, show_finished
from cl_bench.threads import threads
from cl_bench.trained import Result, load_run
from cl_bench.training.devices import stays_on_cpu
from cl_bench.training.launch import others_started
from cl_bench.training.loop import TaskLoop
from cl_bench.training.overheads import keep_freed_memory
from cl_bench.training.randomness import globals_preserved
from cl_bench.training.ranks import Ranks
from cl_bench.training.roster import Roster
from cl_bench.training.torchrun import torchrun_ranks
from cl_bench.training.trainers import RunTrainer

_OF_STATE = {"_attributes_", "_variables_", "_self_"}


@dataclass(frozen=True)
class _Orders:
    """What the first process tells the others."""

    folder: Path
    threads: int
    earlier: Record | None
    kept: dict[str, Any]


def take_part(parts: Parts, alone: RunTrainer, wandb: WandbSettings, torchrun: Roster | None) -> Result:
    """Do this process's share of the run. `alone` is a Trainer that knows of no other process."""
    per_node = alone.devices_per_node
    if torchrun is not None:
        ranks = torchrun_ranks(torchrun, per_node, alone.n_nodes)
    elif alone.n_nodes > 1:
        raise ConfigError(f"Start each of trainer.num_nodes={alone.n_nodes} with torchrun --nnodes={alone.n_nodes}.")
    else:
        ranks = Ranks(0, per_node, per_node)
    if not ranks.is_first and torchrun is not None:
        return _follow(parts, ranks, torchrun, by_torchrun=True)
    trainer = alone if ranks.size == 1 else RunTrainer(parts.trainer, parts.train, ranks)
    views = choose_views(parts.settings, wandb, parts.metrics)
    with nullcontext() if torchrun is None else ranks.connected(torchrun, trainer.device):
        return _lead(parts, trainer, views, torchrun)


def _lead(parts: Parts, trainer: RunTrainer, views: list[View], torchrun: Roster | None) -> Result:
    ranks = trainer.ranks
    settings = parts.settings
    as_given = parts
    if isinstance(settings.resume, Path):
        # Now, as data that an earlier version took may be refused today.
        parts = as_it_began(parts, read_record(settings.resume.expanduser()))
    ready, record = assemble_and_state(parts)
    if torchrun is not None:
        _require_one_run(record, trainer)
    with claim_folder(record, settings) as (folder, earlier):
        kept = {}
        # Under torchrun each process has been given its share of the cores.
        share = 1 if torchrun else ranks.per_node
        count = settings.threads or max(torch.get_num_threads() // share, 1)
        if earlier is not None:
            if stays_on_cpu(parts.trainer, parts.device, earlier["environment"]["device"]):
                trainer = RunTrainer(parts.trainer | {"accelerator": "cpu"}, parts.train)
                parts = replace(parts, device=trainer.device)
                ready, record = assemble_and_state(parts)
            kept = kept_defaults(record, earlier)
            if kept or is_early(earlier):
                ready, record = assemble_and_state(as_it_began(parts, earlier), kept)
            require_same_data(record, earlier, folder)
            # Sums are rounded differently at another thread count, so the run keeps the one it began with.
            count = settings.threads or earlier["environment"]["threads"]
        record["environment"]["threads"] = count
        orders = _Orders(folder, count, earlier, kept)
        if earlier is not None and is_complete(earlier):
            if torchrun is not None:
                ranks.from_first(orders)
            show_finished(earlier, folder, settings)
            return load_run(folder, as_given.model, as_given.strategy, trainer.device)
        with _others(as_given, trainer, torchrun) as roster:
            ranks.from_first(orders)
            loop = _new_loop(parts, ready, trainer, folder, resumes=earlier is not None)
            views = with_loggers(views, trainer.trainer.loggers, owned=parts.origin.config is not None)
            log = RunLog(folder, record, views, parts.origin.started, earlier)
            # Within the log, so that the record names the cause of another process's end.
            failures_shared = nullcontext() if roster is None else roster.failures_shared()
            with threads(count), globals_preserved(trainer.device), log, failures_shared:
                if parts.origin.on_start:
                    parts.origin.on_start(folder)
                loop.run(TaskRecorder(log, ready.sequence, parts.metrics))
            ranks.from_first(log.record)
    return Result(log.record, folder, lambda: ready.learner, trainer.used_callbacks)


def _others(parts: Parts, trainer: RunTrainer, torchrun: Roster | None) -> AbstractContextManager[Roster | None]:
    """The run's other processes, which are started only now that there is work for them."""
    if torchrun is not None or trainer.ranks.size == 1:
        return nullcontext(torchrun)
    follower = partial(_follow, replace(parts, metrics={}, origin=Origin()), by_torchrun=False)
    return others_started(follower, trainer.ranks, trainer.device)


def _follow(parts: Parts, ranks: Ranks, roster: Roster, by_torchrun: bool) -> Result:
    trainer = RunTrainer(parts.trainer, parts.train, ranks)
    parts = replace(parts, device=trainer.device)
    with ranks.connected(roster, trainer.device):
        if by_torchrun:
            ready, record = assemble_and_state(parts)
            _require_one_run(record, trainer)
        else:
            ready = assemble(parts)
        orders: _Orders = ranks.from_first(None)  # type: ignore[assignment]
        if orders.earlier is not None and is_complete(orders.earlier):
            return Result(orders.earlier, orders.folder, lambda: _stored_learner(parts, orders.folder))
        if orders.kept:
            ready = assemble(parts, orders.kept)
        loop = _new_loop(parts, ready, trainer, orders.folder, resumes=orders.earlier is not None)
        with threads(orders.threads), globals_preserved(trainer.device):
            loop.run(Listener())
        return Result(ranks.from_first({}), orders.folder, lambda: ready.learner, trainer.used_callbacks)


def _require_one_run(record: Record, trainer: RunTrainer) -> None:
    """Under torchrun each node has its own command, and its own copy of the code and the data."""
    keys = _without_state(run_keys(record))
    keys.pop("weights", None)  # A module that each process has drawn for itself takes the first one's.
    keys["trainer.logger, profiler or enable_progress_bar"] = trainer.is_watched  # They make the processes talk.
    first, *others = trainer.ranks.from_each(keys)
    for rank, other in enumerate(others, 1):
        differences = differing_keys(first, other)
        if differences:
            raise ConfigError(
                f"Processes 0 and {rank} were not given the same run. They differ in {', '.join(differences)}."
            )


def _without_state(node: Any) -> Any:
    """An object's state may hold a process's id or an open file. Where it matters, the steps will disagree."""
    if isinstance(node, list):
        return [_without_state(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {key: _without_state(value) for key, value in node.items() if _OF_STATE.isdisjoint(key.split("."))}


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
