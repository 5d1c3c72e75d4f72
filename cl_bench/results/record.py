"""`results.json`, and the folder that holds it."""

import json
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cl_bench.errors import DataError
from cl_bench.files import replacing
from cl_bench.results.format_1 import state_added_options
from cl_bench.results.tracks import ONLINE, Record, track_of

FORMAT = 1
FILE_NAME = "results.json"


class RecordedRun:
    def __init__(self, record: Record, folder: Path) -> None:
        self.record = record
        self.folder = folder

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.folder)!r})"

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.record["metrics"]


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def new_record(**fields: Any) -> Record:
    envelope = {"format": FORMAT, "status": "running", "id": secrets.token_hex(8), "started": timestamp()}
    return {**envelope, "defaults": [], **fields, "metrics": {}, "seconds": {"total": 0.0}}


def is_online(record: Record) -> bool:
    return track_of(record) is ONLINE


def name_fields(record: Record) -> dict[str, Any]:
    return {field: record[field] for field in track_of(record).name_fields}


def problem_name(record: Record, setting: str = "-{}") -> str:
    return track_of(record).problem(record, setting)


def method_name(record: Record) -> str:
    return "+".join(record[field] for field in track_of(record).method_fields if record[field])


def folder_stem(record: Record) -> str:
    """The part of a run folder's name that the same command always gives."""
    words = re.sub(r"[^\w.+-]+", "_", f"{problem_name(record)}-{method_name(record)}", flags=re.ASCII)
    return f"{words[:120].lstrip('.')}-seed{record['seed']}"


def new_folder(output_dir: Path, record: Record) -> Path:
    folder = output_dir / f"{folder_stem(record)}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise DataError(f"Cannot make a run folder in {output_dir}: {error.strerror}. Check output_dir.") from error
    return folder


def write_record(folder: Path, record: Record) -> None:
    # A line per field: easy to read and to grep, and written by the C encoder, which cannot indent.
    lines = [f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in record.items()]
    with replacing(folder / FILE_NAME) as file:
        file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_record(folder: Path) -> Record:
    path = folder / FILE_NAME
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON ({error}).") from error
    if not isinstance(record, dict) or not {"format", "status", "seed", "config", "metrics"} <= record.keys():
        raise DataError(f"{path} is not a cl_bench record.")
    if record["format"] != FORMAT:
        raise DataError(f"{path} has format {record['format']}, and this cl_bench reads format {FORMAT}.")
    state_added_options(record)
    return record
