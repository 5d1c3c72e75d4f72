"""Standard output and error that never stop the work, though they be closed, full, unread or short of letters."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class Outlet:
    """A text stream that discards all that follows a failed write, and keeps the failure in `error`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            self.stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.error = error
        _discard(self.stream.fileno())


def _discard(descriptor: int) -> None:
    """By descriptor, which also serves child processes and Python's own flush at exit."""
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


def _outlet(stream: TextIO | None, descriptor: int) -> Any:
    if stream is None:
        # It was closed. The next file to be opened would take its number, and get what libraries print.
        _discard(descriptor)
        stream = os.fdopen(descriptor, "w", closefd=False)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return Outlet(stream)


@contextmanager
def outlets() -> Iterator[Outlet]:
    """Puts outlets in place of both streams, and gives that of standard output."""
    output = _outlet(sys.stdout, 1)
    errors = _outlet(sys.stderr, 2)
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield output
        finally:
            output.flush()
            errors.flush()
