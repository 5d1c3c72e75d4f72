"""Finds records, and groups those that differ only in their seed."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cl_bench.errors import DataError
from cl_bench.results.comparison.labels import differences, differences_by_part, in_words, with_paths
from cl_bench.results.config_keys import METHOD_SECTIONS, SET_PER_METHOD
from cl_bench.results.identity import Keys, experiment_id, experiment_keys, protocol_keys, run_keys
from cl_bench.results.older import up_to_date
from cl_bench.results.provenance import typed_values
from cl_bench.results.record import FILE_NAME, Record, method_name, problem_name, read_record
from cl_bench.results.wording import declared


@dataclass
class Configuration:
    """The finished runs of one experiment."""

    keys: Keys
    repeats: dict[int, list[Record]] = field(default_factory=dict)
    """The runs of each seed. The first is the one that counts."""
    diverged: set[int] = field(default_factory=set)
    """The seeds at which training diverged."""
    defaults: set[str] = field(default_factory=set)
    """The keys whose values the runs chose for themselves."""
    experiment_files: dict[str, set[str]] = field(default_factory=dict)
    """For each key that was left to an `experiment` file, which may set it per method: the names of such files."""
    differs: Keys = field(default_factory=dict)
    """The keys that tell it from the others on its scenario and data set, in any table."""
    protocol: str = ""
    """The title of its table."""
    label: str = ""
    """Its method, and what tells it from the others in its table."""

    @property
    def runs(self) -> dict[int, Record]:
        return {seed: records[0] for seed, records in self.repeats.items()}

    @property
    def first(self) -> Record:
        return next(iter(self.repeats.values()))[0]

    @property
    def method(self) -> str:
        return method_name(self.first)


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
    diverged = defaultdict(set)
    notes = []
    for folder in dict.fromkeys(folder.resolve() for folder in _run_folders(paths)):
        try:
            record = read_record(folder)
            if record["status"] != "finished":
                if record.get("diverged"):
                    diverged[experiment_id(record)].add(record["seed"])
                reason = str(record.get("error", "not finished")).strip().splitlines()[-1:]
                notes.append(f"left out, {record['status']}: {folder} ({''.join(reason)})")
                continue
            keys = experiment_keys(record)
            identity = experiment_id(record)
            record = up_to_date(record)
            _check_numbers(record)
            # The bulk of a long run's record, which no comparison reads.
            record.pop("evaluations", None)
            record.get("curves", {}).pop("train", None)
        except (DataError, LookupError, TypeError, AttributeError, ValueError) as error:
            reason_text = error if isinstance(error, DataError) else f"{folder / FILE_NAME} is incomplete ({error!r})."
            notes.append(f"left out, unreadable: {reason_text}")
            continue
        configuration = groups.setdefault(identity, Configuration(keys))
        repeats = configuration.repeats.setdefault(record["seed"], [])
        if repeats:
            notes.append(_repeat_note(folder, record, repeats[0], latest))
        repeats.append(record)
        # By default the earliest, so that running a seed again is no way to improve on it.
        repeats.sort(key=lambda run: run.get("started", ""), reverse=latest)
        _note_origins(configuration, record)
    for identity, configuration in groups.items():
        configuration.repeats = dict(sorted(configuration.repeats.items()))
        configuration.diverged = diverged[identity]
    configurations = list(groups.values())
    _name(configurations)
    return configurations, notes


def _check_numbers(record: Record) -> None:
    values = [*record["metrics"].values(), record["seconds"]["total"]]
    if not isinstance(record["seed"], int) or not all(isinstance(value, int | float | None) for value in values):
        raise TypeError("a seed or a metric is not a number")
    for name in record["metrics"]:
        declared(record, name)  # Raises if it is malformed.


def _repeat_note(folder: Path, record: Record, twin: Record, latest: bool) -> str:
    ours = _results(record)
    theirs = _results(twin)
    agree = all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys())
    outcome = "" if agree else ", WITH OTHER RESULTS"
    used = "the latest run is used" if latest else "the earliest run is used"
    advice = "" if agree or latest else ", or with --latest the latest"
    return f"counted once: {folder} repeats seed {record['seed']} of its config{outcome}; {used}{advice}"


def _results(record: Record) -> dict[tuple[str, str], float | None]:
    """The values that a repeat should give again, by name and by the keys of the plugin that measured them."""
    keys = sorted(run_keys(record).items())
    results = {}
    for name, value in record["metrics"].items():
        quantity = declared(record, name)
        if quantity is None or quantity.unit != "seconds":
            prefix = f"metrics.{record.get('measured_by', {}).get(name)}."
            results[name, repr([item for item in keys if item[0].startswith(prefix)])] = value
    return results


def _note_origins(configuration: Configuration, record: Record) -> None:
    """Note which values the user did not choose. The config has only the values, so the command tells."""
    configuration.defaults.update(record.get("defaults", []))
    command = record.get("environment", {}).get("command", "")
    # Splitting every command would slow a comparison of thousands of runs.
    typed = typed_values(command) if "experiment=" in command else {}
    if typed.get("experiment", "null") == "null":
        return
    for key in SET_PER_METHOD:
        if key not in typed:
            configuration.experiment_files.setdefault(key, set()).add(typed["experiment"])


def _problem(record: Record) -> str:
    details = [record.get("dataset"), "validation data" if record.get("evaluated_on") == "validation" else None]
    return ", ".join(filter(None, [problem_name(record, ", {} setting"), *details]))


def _name(configurations: list[Configuration]) -> None:
    """Give each configuration its table's title, and its label within that table."""
    problems: dict[str, dict[str, list[Configuration]]] = defaultdict(lambda: defaultdict(list))
    for configuration in configurations:
        protocol = repr(sorted(protocol_keys(configuration.first).items()))
        problems[_problem(configuration.first)][protocol].append(configuration)
    for problem, by_protocol in problems.items():
        tables = list(by_protocol.values())
        neighbours = [configuration for table in tables for configuration in table]
        for configuration, keys in zip(neighbours, _differences(neighbours), strict=True):
            configuration.differs = keys
        protocols = [with_paths(protocol_keys(table[0].first), table[0].first) for table in tables]
        for table, keys in zip(tables, differences(protocols), strict=True):
            _label(table, ", ".join(filter(None, [problem, in_words(keys)])))


def _label(table: list[Configuration], title: str) -> None:
    by_default = defaults_of_methods(table)
    for configuration, keys in zip(table, _differences(table), strict=True):
        shown = {key: value for key, value in keys.items() if key not in by_default}
        configuration.protocol = title
        configuration.label = f"{configuration.method} {in_words(shown)}".rstrip()


def defaults_of_methods(table: list[Configuration]) -> set[str]:
    """The keys that every row left to its default, and whose values the method alone accounts for."""
    methods = {configuration.method for configuration in table}
    left = set.intersection(*(configuration.defaults for configuration in table))
    return {key for key in left if len({(row.method, repr(row.keys.get(key))) for row in table}) == len(methods)}


def _differences(neighbours: list[Configuration]) -> list[Keys]:
    return differences_by_part([_parts(configuration) for configuration in neighbours])


def _parts(configuration: Configuration) -> dict[Hashable, Keys]:
    """Its keys by the part of the method that they belong to: `learner.step` means something else to each learner."""
    record = configuration.first
    parts: dict[Hashable, Keys] = defaultdict(dict, {None: {}})
    for key, value in with_paths(configuration.keys, record).items():
        section, *rest = key.split(".")
        if section == "strategy" and rest:
            parts[section, rest[0]][key] = value
        elif section in METHOD_SECTIONS:
            parts[section, record.get(section)][key] = value
        else:
            parts[None][key] = value
    return parts
