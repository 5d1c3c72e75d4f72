"""Which of a run's processes have come, and why one has left. It needs no process group, which a failure breaks."""

import json
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from cl_bench.errors import ConfigError, DataError, DivergedError, LostProcessError, TerminatedError, UserError
from cl_bench.stopping import RESUME_ADVICE

_STOPS = (KeyboardInterrupt, TerminatedError)
_KINDS = {kind.__name__: kind for kind in (*_STOPS, ConfigError, DataError, DivergedError, LostProcessError)}
_ARRIVAL_SECONDS = 1800


class Roster:
    """One process's view of it, in a store that all of them reach."""

    store: dist.Store
    rank: int
    size: int
    patience: float
    """How many seconds the cause of a loss may come after the loss itself."""
    has_met: bool
    is_leaving: threading.Event

    def __init__(self, store: dist.Store, rank: int, size: int, patience: float = 0) -> None:
        self.store = store
        self.rank = rank
        self.size = size
        self.patience = patience
        self.has_met = False
        self.is_leaving = threading.Event()

    def meet(self) -> None:
        """Wait for the others. Joining their group would wait for hours on one that has failed to start."""
        self.sign("here")
        _wait(lambda: self._has_failure() or self._all_signed("here"), _ARRIVAL_SECONDS)
        if not self._all_signed("here"):
            raise self._failure() or LostProcessError("Another process of this run has not come in half an hour.")
        self.has_met = True

    def sign(self, word: str) -> None:
        self.store.set(f"{word} {self.rank}", "")

    def await_all(self, word: str, seconds: float) -> None:
        _wait(lambda: self._all_signed(word), seconds)

    def _all_signed(self, word: str) -> bool:
        return self.store.check([f"{word} {rank}" for rank in range(self.size)])

    def report(self, error: BaseException) -> None:
        """Only the first report is kept, as it is the cause of any others."""
        kind = next((name for name, known in _KINDS.items() if isinstance(error, known)), LostProcessError.__name__)
        if isinstance(error, (*_STOPS, LostProcessError)):
            message = str(error)
        elif isinstance(error, UserError):
            message = f"In process {self.rank} of this run: {error}"
        else:
            message = f"Process {self.rank} of this run failed.\n{''.join(traceback.format_exception(error)).strip()}"
        self.store.compare_set("failure", "", json.dumps([kind, message]))

    def _has_failure(self) -> bool:
        return self.store.check(["failure"])

    def _failure(self) -> BaseException | None:
        if not self._has_failure():
            return None
        kind, message = json.loads(self.store.get("failure"))
        return _KINDS[kind](message)

    @contextmanager
    def failures_shared(self) -> Iterator[None]:
        """Report this process's error, or raise another's in place of the broken connection that it leaves."""
        try:
            yield
        except BaseException as error:
            cause = self._cause_of(error)
            if cause is error:
                raise
            raise cause from None

    def _cause_of(self, error: BaseException) -> BaseException:
        if self.is_leaving.is_set():
            return error
        self.is_leaving.set()
        is_loss = _is_transports(error)
        # The store goes with the node that holds it.
        with suppress(dist.DistError):
            if is_loss:
                _wait(self._has_failure, self.patience)
            # An interruption is how the first process is told of a death while it works alone.
            if is_loss or isinstance(error, KeyboardInterrupt):
                failure = self._failure()
                if failure is not None:
                    return failure
            if not is_loss:
                self.report(error)
        if not is_loss:
            return error
        first_line = str(error).partition("\n")[0]
        return LostProcessError(f"Another process of this run has ended. {RESUME_ADVICE}\n{first_line}")


def _is_transports(error: BaseException) -> bool:
    # Gloo's errors have no class of their own, but begin with the path of its source.
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo/transport" in str(error))


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
