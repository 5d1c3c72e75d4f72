"""Finds records, and groups those that differ only in their seed."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cl_bench.errors import DataError
from cl_bench.results.identity import experiment_id, experiment_keys
from cl_bench.results.record import FILE_NAME, Record, method_name, problem_name, read_record


@dataclass
class Configuration:
    """The runs of one config, by seed. `differs` holds the keys that tell it from its neighbours."""

    keys: dict[str, Any]
    runs: dict[int, Record] = field(default_factory=dict)
    differs: dict[str, Any] = field(default_factory=dict)

    @property
    def first(self) -> Record:
        return next(iter(self.runs.values()))

    @property
    def method(self) -> str:
        return method_name(self.first)

    @property
    def problem(self) -> str:
        """Configurations of one problem stand in one table."""
        record = self.first
        details = [record.get("dataset"), "validation data" if record.get("evaluated_on") == "validation" else None]
        return ", ".join(filter(None, [problem_name(record, ", {} setting"), *details]))

    @property
    def label(self) -> str:
        return " ".join([self.method, *(f"{key}={_compact(value)}" for key, value in self.differs.items())])


def _compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _run_folders(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.name == FILE_NAME and path.is_file():
            yield path.parent
        elif not path.is_dir():
            raise DataError(f"{path} is not a folder.")
        for folder, subfolders, files in os.walk(path):
            subfolders.sort()
            if FILE_NAME in files:
                subfolders[:] = [name for name in subfolders if name != "wandb"]
                yield Path(folder)


def gather(paths: Iterable[Path], latest: bool = False) -> tuple[list[Configuration], list[str]]:
    """The configurations under `paths`, and a note on each run that was left out."""
    groups: dict[str, Configuration] = {}
    notes = []
    for folder in dict.fromkeys(folder.resolve() for folder in _run_folders(paths)):
        try:
            record = read_record(folder)
            if record["status"] != "finished":
                reason = str(record.get("error", "not finished")).strip().splitlines()[-1:]
                notes.append(f"left out, {record['status']}: {folder} ({''.join(reason)})")
                continue
            keys = experiment_keys(record)
            identity = experiment_id(record)
            _check_numbers(record)
            # The bulk of a long run's record, which no comparison reads.
            record.pop("evaluations", None)
            record.get("curves", {}).pop("train", None)
        except (DataError, KeyError, TypeError, AttributeError) as error:
            reason_text = error if isinstance(error, DataError) else f"{folder / FILE_NAME} is incomplete ({error!r})."
            notes.append(f"left out, unreadable: {reason_text}")
            continue
        runs = groups.setdefault(identity, Configuration(keys)).runs
        if (twin := runs.get(record["seed"])) is not None:
            outcome = "" if _results(twin) == _results(record) else ", WITH OTHER RESULTS"
            used = (
                "the latest run is used"
                if latest
                else "the earliest run is used" + ", or with --latest the latest" * bool(outcome)
            )
            notes.append(f"counted once: {folder} repeats seed {record['seed']} of its config{outcome}; {used}")
        # By default the earliest, so that running a seed again is no way to improve on it.
        if twin is None or (record.get("started", "") < twin.get("started", "")) != latest:
            runs[record["seed"]] = record
    configurations = list(groups.values())
    _mark_differences(configurations)
    return configurations, notes


def _results(record: Record) -> dict[str, Any]:
    return {name: value for name, value in record["metrics"].items() if "seconds" not in name}


def _check_numbers(record: Record) -> None:
    values = [*record["metrics"].values(), record["seconds"]["total"]]
    if not isinstance(record["seed"], int) or not all(isinstance(value, int | float | None) for value in values):
        raise TypeError("a seed or a metric is not a number")


def _scope(configuration: Configuration, key: str) -> str:
    """`learner.step` means something else to each learner, and so does each option of a detector."""
    part = key.partition(".")[0]
    return f"{configuration.first[part]} {key}" if part in ("learner", "detector", "adaptation") else key


def _mark_differences(configurations: list[Configuration]) -> None:
    by_problem = defaultdict(list)
    for configuration in configurations:
        configuration.runs = dict(sorted(configuration.runs.items()))
        by_problem[configuration.problem].append(configuration)
    for neighbours in by_problem.values():
        values: dict[str, set[str]] = defaultdict(set)
        by_method: dict[str, set[str]] = defaultdict(set)
        for configuration in neighbours:
            by_method[configuration.method].update(configuration.keys)
        for configuration in neighbours:
            # A key that only some of a method's configs have differs too.
            for key in by_method[configuration.method]:
                values[_scope(configuration, key)].add(_compact(configuration.keys.get(key)))
        for configuration in neighbours:
            shown = {
                key: value
                for key, value in sorted(configuration.keys.items())
                if value is not None and len(values[_scope(configuration, key)]) > 1
            }
            configuration.differs = {key: value[:8] if key == "data" else value for key, value in shown.items()}
