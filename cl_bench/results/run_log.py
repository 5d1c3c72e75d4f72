"""Keeps a run's record on disk, and passes each change on to the views."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from cl_bench.errors import DivergedError, TerminatedError, UserError
from cl_bench.plain import plain
from cl_bench.results.record import Record, timestamp, write_record
from cl_bench.stopping import stop_reason


@dataclass(frozen=True)
class StageResult:
    """How a run stands after a task. `task` counts from 0."""

    task: int
    name: str
    steps: int
    """Taken in all the tasks so far."""
    accuracies: list[float | None]
    """On each of the run's tasks."""
    so_far: float | None
    """The headline, on the tasks so far."""
    metrics: dict[str, float | None]


class View:
    """Something that shows a run. If it fails, it is dropped with a warning, and the run goes on."""

    title = "A view"

    def start(self, record: Record, folder: Path) -> None: ...

    def progress(self, label: str, done: int, total: int, note: str = "") -> None:
        """`done` of `total` steps are taken in the piece of work called `label`."""

    def point(self, curve: str, values: dict[str, Any]) -> None:
        """A point of a curve, whose own axis is `values["step"]`."""

    def stage(self, result: StageResult) -> None: ...

    def finish(self, record: Record, folder: Path) -> None:
        """Called for a failed run too."""


class RunLog:
    """A context that leaves the record `finished` or `failed`."""

    def __init__(
        self, folder: Path, record: Record, views: Sequence[View], started: float, earlier: Record | None = None
    ) -> None:
        """`earlier` is the record of the interrupted run that this one continues."""
        self.folder = folder
        self.record = record
        self.views = list(views)
        self.started = started
        self.dropped: list[View] = []
        if earlier is not None:
            resumed = [*earlier.get("resumed", []), {"started": record["started"], **record["environment"]}]
            self.record = {key: value for key, value in earlier.items() if key not in ("error", "diverged")}
            self.record["resumed"] = resumed
            self.started -= earlier["seconds"]["total"]

    def __enter__(self) -> Self:
        self.update(status="running")
        self.tell(lambda view: view.start(self.record, self.folder))
        return self

    def update(self, **sections: Any) -> None:
        self.record.update(plain(sections))
        self.record["seconds"]["total"] = time.perf_counter() - self.started
        write_record(self.folder, self.record)

    def send(self, curve: str, points: Iterable[dict[str, Any]]) -> None:
        for point in points:
            self.tell(methodcaller("point", curve, point))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error is None:
                self.update(status="finished")
            else:
                self.update(status="failed", error=stop_reason(error), diverged=isinstance(error, DivergedError))
        except UserError:
            # On a full disk, the first error is the one to report.
            if error is None:
                raise
        finally:
            unfinished = list(self.dropped)
            self.tell(lambda view: view.finish(self.record, self.folder))
            for view in unfinished:
                with suppress(Exception):  # It has had its warning, but may hold something open.
                    view.finish(self.record, self.folder)
        if error is None:
            self.update(ended=timestamp())  # The total includes the time that the views took.

    def tell(self, news: Callable[[View], None]) -> None:
        for view in list(self.views):
            try:
                news(view)
            except TerminatedError:
                raise
            except Exception as error:
                self.views.remove(view)
                self.dropped.append(view)
                print(f"warning: {view.title} failed ({error}). results.json is not affected.", file=sys.stderr)
