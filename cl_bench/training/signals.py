"""Turns SIGTERM and Ctrl-C into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from cl_bench.errors import TerminatedError


class StopSignals:
    """A signal raises at once, except within `deferred`, where the loop first gets to save its place.

    A `patient` process only ever notes it, and stops when the others of its run do.
    """

    def __init__(self, patient: bool = False) -> None:
        self.received: int | None = None
        self._patient = patient
        self._deferring = False
        self._numbers: tuple[int, ...] = ()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        impatient = self.received is not None
        # A second Ctrl-C means now. A scheduler may repeat its SIGTERM, and has SIGKILL for when it will not wait.
        if impatient and number == signal.SIGTERM:
            return
        self.received = number
        if impatient or not (self._deferring or self._patient):
            self.raise_if_received()

    def raise_if_received(self) -> None:
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received is not None:
            raise TerminatedError("Stopped by SIGTERM.")

    @contextmanager
    def installed(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        self._numbers = numbers
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def reclaim(self) -> None:
        """Take the signals back from Lightning, which answers SIGTERM with exit status 0 and no checkpoint."""
        for number in self._numbers:
            signal.signal(number, self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
