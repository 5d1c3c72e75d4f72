"""The values of each metric, by seed. Only those that were measured in the same way are pooled."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from cl_bench.metrics import Quantity
from cl_bench.results.comparison.grouping import Configuration
from cl_bench.results.comparison.labels import differences, in_words
from cl_bench.results.comparison.statistics import summarise
from cl_bench.results.identity import Keys, run_keys
from cl_bench.results.record import Record
from cl_bench.results.wording import declared

_WITHOUT_PLUGIN = "{}"


@dataclass
class Reading:
    """One metric of one configuration.

    `values` has every seed that set out to measure it, with None where it is undefined or the run diverged.
    `records` has the run that each value is from.
    """

    name: str
    quantity: Quantity | None
    values: dict[int, float | None] = field(default_factory=dict)
    records: dict[int, Record] = field(default_factory=dict)

    @property
    def undefined_share(self) -> float:
        return sum(value is None for value in self.values.values()) / len(self.values)

    def summary(self) -> dict[str, Any]:
        return summarise(list(self.values.values())) | {"of": len(self.values)}


def read_metrics(configurations: list[Configuration]) -> list[dict[str, Reading]]:
    """Each configuration's readings, by the metric's name, to which is added how it was measured if that varies."""
    found = [_readings(configuration) for configuration in configurations]
    ways = defaultdict(set)
    for readings in found:
        for name, way in readings:
            ways[name].add(way)
    labels = {}
    for name, distinct in ways.items():
        for way, keys in zip(distinct, differences([json.loads(way) for way in distinct]), strict=True):
            labels[name, way] = f"{name} [{in_words(keys)}]" if keys else name
    return [{labels[key]: reading for key, reading in readings.items()} for readings in found]


def _readings(configuration: Configuration) -> dict[tuple[str, str], Reading]:
    """By name and way of measuring. A repeat of a seed adds only the metrics that the run which counts lacks."""
    readings: dict[tuple[str, str], Reading] = {}
    seeds_by_way = defaultdict(set)
    for seed, records in configuration.repeats.items():
        for record in records:
            ways = _ways(record)
            for way in [_WITHOUT_PLUGIN, *ways.values()]:
                seeds_by_way[way].add(seed)
            measured = []
            for name, value in record["metrics"].items():
                plugin = record.get("measured_by", {}).get(name)
                measured.append((name, ways.get(plugin, ways[None]), declared(record, name), value))
            measured.append(("seconds", _WITHOUT_PLUGIN, Quantity("lower", "seconds"), record["seconds"]["total"]))
            for name, way, quantity, value in measured:
                reading = readings.setdefault((name, way), Reading(name, quantity))
                reading.values.setdefault(seed, value)
                reading.records.setdefault(seed, record)
    diverged = configuration.diverged - configuration.repeats.keys()
    for (_, way), reading in readings.items():
        reading.values = {seed: reading.values.get(seed) for seed in sorted(seeds_by_way[way] | diverged)}
    return readings


def _ways(record: Record) -> dict[str | None, str]:
    """Each metric plugin's class, options and code, as text.

    Under None is the way of a value whose plugin the record does not name: that of all the user's plugins.
    """
    plugins: dict[str, Keys] = defaultdict(dict)
    for key, value in run_keys(record).items():
        if key.startswith("metrics."):
            name, _, option = key.removeprefix("metrics.").partition(".")
            plugins[name][option] = value
    users = {name: keys for name, keys in plugins.items() if not keys.get("_target_", "").startswith("cl_bench.")}
    unnamed = {f"{name}.{option}": value for name, keys in users.items() for option, value in keys.items()}
    return {name: json.dumps(keys, sort_keys=True) for name, keys in [*plugins.items(), (None, unnamed)]}
