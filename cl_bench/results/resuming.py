"""Finds the folder that a run belongs in: a new one, or with `resume`, that of the same run begun earlier."""

import functools
import glob
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cl_bench.dotted import value_at
from cl_bench.errors import ConfigError, DataError
from cl_bench.results.format_1 import READING_KEYS, is_early, shared_defaults
from cl_bench.results.identity import differing_keys, is_fingerprint, run_keys
from cl_bench.results.record import FILE_NAME, Record, folder_stem, method_name, new_folder, read_record
from cl_bench.results.settings import RunSettings
from cl_bench.results.tracks import track_of

_ENVELOPE = ("config", "defaults", "environment", "seconds", "tasks")
_ADVICE = "Nothing was changed. Restore it, or start afresh without resume."


def is_complete(record: Record) -> bool:
    """Finished, with its figures and its W&B run too."""
    return record["status"] == "finished" and "ended" in record


@contextmanager
def claim_folder(record: Record, settings: RunSettings) -> Iterator[tuple[Path, Record | None]]:
    """The run's folder, which no other process can claim meanwhile, and the record found in it, if any.

    That record may differ from `record` in its data, for `require_same_data` to tell, and in `kept_defaults`.
    """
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
        found = read_record(folder)
        _require_same_run(record, found, folder)
        if is_complete(found):
            yield folder, found  # Nothing will be written, so the folder may be read-only.
            return
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        raise ConfigError(
            f"Another process is running {folder}. Wait for it, or start afresh without resume."
        ) from None
    except OSError as error:
        advice = "Copy it to where it can be written, and set resume to the copy."
        raise DataError(f"Cannot continue {folder}: {error.strerror}. {advice}") from error
    try:
        # Read again, as the other process may just have finished.
        yield folder, read_record(folder) if earlier else None
    finally:
        lock.release()


def kept_defaults(record: Record, earlier: Record) -> dict[str, Any]:
    """The defaults that have changed since the earlier run began, by key, at the values that it goes on with."""
    keys = shared_defaults(earlier, record) if is_early(earlier) else {*earlier["defaults"]} & {*record["defaults"]}
    then = {key: value_at(earlier["config"], key) for key in sorted(keys)}
    return {key: value for key, value in then.items() if value != value_at(record["config"], key)}


def require_same_data(record: Record, earlier: Record, folder: Path) -> None:
    if _data(record) != _data(earlier):
        raise DataError(f"Cannot resume {folder}: the data set has changed since that run began. {_ADVICE}")
    if _starts_otherwise(record, earlier):
        raise ConfigError(f"Cannot resume {folder}: {_change('weights', None, None)}. {_ADVICE}")


def _starts_otherwise(record: Record, earlier: Record) -> bool:
    return len({run["environment"].get("weights_fingerprint") for run in (record, earlier)} - {None}) > 1


def _data(record: Record) -> str | None:
    return record["environment"].get("data_fingerprint")


def _data_path(record: Record) -> str | None:
    return record["config"].get(track_of(record).data_section, {}).get("path")


def _doubt(record: Record, earlier: Record) -> str | None:
    """Why an early record's results cannot stand for this run's, although the configs agree."""
    if not is_early(earlier):
        return None
    names = [[task["name"] for task in run.get("tasks", [])] for run in (record, earlier)]
    if _data(record) != _data(earlier) or names[0] != names[1]:
        return "from other data or another reading of it"
    checked = ["data", "scenario._order_", *["weights"] * ("weights_fingerprint" in earlier["environment"])]
    unknown = [key for key in run_keys(record) if is_fingerprint(key) and key not in checked]
    return f"which did not record {unknown[0]}" if unknown else None


def _changes(record: Record, earlier: Record) -> str:
    now, then = (run_keys(run) | {"method": method_name(run)} for run in (record, earlier))
    ignored = {"data", *kept_defaults(record, earlier)}
    if is_early(earlier):
        ignored |= {key for key in now if is_fingerprint(key)} | {"model.checkpoint", *READING_KEYS}
    changes = [_change(key, then.get(key), now.get(key)) for key in differing_keys(now, then) if key not in ignored]
    # Another reading of the data can give the model another shape, and so that is settled first.
    if not changes and _data(record) == _data(earlier) and _starts_otherwise(record, earlier):
        changes.append(_change("weights", None, None))
    return ", ".join(changes)


def _change(key: str, then: Any, now: Any) -> str:
    if key == "weights":
        return "the model starts from other weights"
    if key.endswith("._code_"):
        return f"the code of {key.removesuffix('._code_')} has changed"
    return f"{key} was {then!r} and is {now!r}"


@functools.lru_cache(maxsize=2**14)
def _envelope(folder: Path, version: tuple[int, int]) -> Record:
    """A record without its results, kept as each job of a grid looks through the runs of all the others."""
    record = read_record(folder)
    return {key: value for key, value in record.items() if key in _ENVELOPE or isinstance(value, str | None)}


def _namesakes(record: Record, output_dir: Path) -> Iterator[tuple[Path, Record]]:
    """The earlier runs of the same method, problem and seed."""
    for path in sorted(output_dir.glob(f"{glob.escape(folder_stem(record))}-*/{FILE_NAME}")):
        try:
            status = path.stat()
            earlier = _envelope(path.parent.absolute(), (status.st_ino, status.st_mtime_ns))
        except DataError as error:
            print(f"warning: {error} It is left as it is.", file=sys.stderr)
            continue
        # A job that was refused before it had data has nothing to continue.
        if _data(earlier) is not None or _data(record) is None:
            yield path.parent, earlier


def _find(record: Record, output_dir: Path) -> Path | None:
    """Of the matches, one with today's defaults; of those a finished one, or else the one that got furthest."""
    matches, note = [], None
    for folder, earlier in _namesakes(record, output_dir):
        same_data = _data(earlier) == _data(record)
        if not same_data and _data_path(earlier) != _data_path(record):
            continue
        if changes := _changes(record, earlier):
            if earlier["status"] != "finished" and not _is_live(folder):
                note = f"the unfinished run {folder} differs ({changes})"
        elif is_complete(earlier) and (doubt := _doubt(record, earlier)):
            note = f"{folder} was made by an earlier version, {doubt}"
        else:
            up_to_date = not kept_defaults(record, earlier)
            matches.append((same_data, up_to_date, is_complete(earlier), earlier["seconds"]["total"], folder))
    if note and not matches:
        print(f"note: {note}, so a new run starts.", file=sys.stderr)
    return max(matches)[-1] if matches else None


def _is_live(folder: Path) -> bool:
    try:
        with FileLock(folder / ".lock", blocking=False):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def _require_same_run(record: Record, earlier: Record, folder: Path) -> None:
    if changes := _changes(record, earlier):
        began = f"It began as: {earlier['environment']['command']}"
        raise ConfigError(f"Cannot resume {folder}: the run has changed ({changes}). {_ADVICE}\n{began}")
    if kept := kept_defaults(record, earlier):
        values = ", ".join(f"{key}={'null' if value is None else value}" for key, value in kept.items())
        print(f"note: {folder} keeps the defaults that it began with: {values}.", file=sys.stderr)
