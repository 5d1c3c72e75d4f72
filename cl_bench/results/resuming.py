"""Finds the folder that a run belongs in: a new one, or with `resume`, that of the same run begun earlier."""

import functools
import glob
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cl_bench.errors import ConfigError, DataError
from cl_bench.results.identity import differing_keys, run_keys
from cl_bench.results.record import FILE_NAME, Record, folder_stem, method_name, new_folder, read_record
from cl_bench.results.settings import RunSettings

_ENVELOPE = ("config", "environment", "seconds")


def is_complete(record: Record) -> bool:
    """Finished, with its figures and its W&B run too."""
    return record["status"] == "finished" and "ended" in record


@contextmanager
def claim_folder(record: Record, settings: RunSettings) -> Iterator[tuple[Path, Record | None]]:
    """The run's folder, which no other process can claim meanwhile, and the record found in it, if any."""
    output_dir = settings.output_dir.expanduser()
    folder = None
    if isinstance(settings.resume, Path):
        folder = settings.resume.expanduser()
    elif settings.resume:
        folder = _find(record, output_dir)
    earlier = folder is not None
    if folder is None:
        folder = new_folder(output_dir, record)
    else:
        _require_same_run(record, read_record(folder), folder)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        raise ConfigError(
            f"Another process is running {folder}. Wait for it, or start afresh without resume."
        ) from None
    try:
        # Read again, as the other process may just have finished.
        yield folder, read_record(folder) if earlier else None
    finally:
        lock.release()


def _is_live(folder: Path) -> bool:
    try:
        with FileLock(folder / ".lock", blocking=False):
            return False
    except Timeout:
        return True


def _changes(record: Record, earlier: Record) -> str:
    now, then = (run_keys(run) | {"method": method_name(run)} for run in (record, earlier))
    changed = [key for key in differing_keys(now, then) if key != "data"]
    return ", ".join(f"{key} was {then.get(key)!r} and is {now.get(key)!r}" for key in changed)


def data_fingerprint(record: Record) -> str | None:
    return run_keys(record).get("data")


def _other_start(record: Record, earlier: Record) -> str:
    starts = {run["environment"].get("weights_fingerprint") for run in (record, earlier)} - {None}
    return "the model starts from other weights" if len(starts) > 1 else ""


@functools.lru_cache(maxsize=2**14)
def _envelope(folder: Path, version: tuple[int, int]) -> Record:
    """A record without its results, kept as each job of a grid looks through the runs of all the others."""
    record = read_record(folder)
    return {key: value for key, value in record.items() if key in _ENVELOPE or isinstance(value, str | None)}


def _find(record: Record, output_dir: Path) -> Path | None:
    """A finished match if there is one, and otherwise the match that got furthest."""
    matches, note = [], None
    for path in sorted(output_dir.glob(f"{glob.escape(folder_stem(record))}-*/{FILE_NAME}")):
        try:
            status = path.stat()
            earlier = _envelope(path.parent.absolute(), (status.st_ino, status.st_mtime_ns))
        except DataError as error:
            print(f"warning: {error} It is left as it is.", file=sys.stderr)
            continue
        if not (changes := _changes(record, earlier) or _other_start(record, earlier)):
            same_data = data_fingerprint(earlier) == data_fingerprint(record)
            # A job that was refused before it had data has nothing to continue.
            if data_fingerprint(earlier) is not None or same_data:
                matches.append((same_data, is_complete(earlier), earlier["seconds"]["total"], path.parent))
        elif earlier["status"] != "finished" and not _is_live(path.parent):
            note = f"note: the unfinished run {path.parent} has another config ({changes}), so a new run starts."
    if note and not matches:
        print(note, file=sys.stderr)
    return max(matches)[-1] if matches else None


def _require_same_run(record: Record, earlier: Record, folder: Path) -> None:
    advice = "Nothing was changed. Restore it, or start afresh without resume."
    if changes := _changes(record, earlier):
        began = f"It began as: {earlier['environment']['command']}"
        raise ConfigError(f"Cannot resume {folder}: the config has changed ({changes}). {advice}\n{began}")
    if data_fingerprint(record) != data_fingerprint(earlier):
        raise DataError(f"Cannot resume {folder}: the data set has changed since that run began. {advice}")
