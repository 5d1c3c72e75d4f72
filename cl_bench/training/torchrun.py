"""A run whose processes torchrun has started, each with the whole program."""

import functools
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch.distributed as dist

from cl_bench.errors import ConfigError, LostProcessError
from cl_bench.training.ranks import Ranks
from cl_bench.training.roster import Roster

# torchrun kills a node's processes as soon as one has failed, so that one waits while they write and say why.
_LEAVING_SECONDS = 5
_LEAVING_SECONDS_BEFORE_MEETING = 60

_run_numbers = itertools.count()
_current: ContextVar[Roster | None] = ContextVar("roster", default=None)


@contextmanager
def torchrun_roster() -> Iterator[Roster | None]:
    """The roster of the block's run, on which any error in the block is reported. None without torchrun."""
    is_launched = dist.is_available() and dist.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1
    if not is_launched or _current.get() is not None:
        yield _current.get()
        return
    store, rank, size = _rendezvous()
    # The store outlives a run, and a restart too.
    prefix = f"cl_bench/{os.environ['TORCHELASTIC_RESTART_COUNT']}/{next(_run_numbers)}"
    roster = Roster(dist.PrefixStore(prefix, store), rank, size)
    token = _current.set(roster)
    try:
        with roster.failures_shared():
            yield roster
    except BaseException as error:
        with suppress(dist.DistError):
            roster.sign("gone")
            if not isinstance(error, LostProcessError):
                roster.await_all("gone", _LEAVING_SECONDS if roster.has_met else _LEAVING_SECONDS_BEFORE_MEETING)
        raise
    finally:
        _current.reset(token)


@functools.cache
def _rendezvous() -> tuple[dist.Store, int, int]:
    return next(dist.rendezvous("env://"))


def torchrun_ranks(roster: Roster, per_node: int, n_nodes: int) -> Ranks:
    """This process's place, if torchrun has started as many as the Trainer has devices."""
    started_here = int(os.environ["LOCAL_WORLD_SIZE"])
    if (started_here, roster.size) != (per_node, per_node * n_nodes):
        raise ConfigError(
            f"torchrun has started {roster.size} processes. For one run on them all, start as many on each node, and "
            f"set trainer.devices={started_here} +trainer.num_nodes={roster.size // started_here}."
        )
    return Ranks(roster.rank, roster.size, per_node)
