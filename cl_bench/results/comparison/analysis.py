"""The comparison itself: a table of ranked rows per protocol."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cl_bench.errors import ConfigError
from cl_bench.metrics.quantity import LOWER_RATE, Better, Quantity
from cl_bench.results.comparison.grouping import Configuration
from cl_bench.results.comparison.readings import Reading, read_metrics
from cl_bench.results.comparison.references import References, training_differences
from cl_bench.results.comparison.statistics import holm, paired_p_value, summarise
from cl_bench.results.headline import headline
from cl_bench.results.record import Record, name_fields
from cl_bench.results.tracks import TASKS, track_of
from cl_bench.results.wording import how_to_declare


@dataclass
class Row:
    """A configuration in a table. `lacks_baseline` is set where the table has the baseline, but none for this row."""

    configuration: Configuration
    readings: dict[str, Reading]
    gap_closed: float | None = None
    versus: dict[str, Any] | None = None
    lacks_baseline: bool = False

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        return {name: reading.summary() for name, reading in self.readings.items()}

    def mean(self, metric: str) -> float | None:
        return self.metrics.get(metric, {}).get("mean")

    def undefined_share(self, metric: str) -> float:
        return self.readings[metric].undefined_share if metric in self.readings else 1.0


@dataclass
class Table:
    """The rows of one protocol, ranked by `metric`, best first."""

    title: str
    metric: str
    headline: str
    rows: list[Row] = field(default_factory=list)

    @cached_property
    def readings(self) -> dict[str, Reading]:
        """A reading of each metric, for its name and its declaration."""
        return {label: reading for row in self.rows for label, reading in row.readings.items()}

    def quantity(self, metric: str) -> Quantity | None:
        return self.readings[metric].quantity if metric in self.readings else None

    def labels_of(self, name: str) -> list[str]:
        """A metric has several if it was measured in several ways."""
        return sorted(label for label, reading in self.readings.items() if name in (reading.name, label))

    def as_json(self, row: Row) -> dict[str, Any]:
        configuration = row.configuration
        return {
            **name_fields(configuration.first),
            "evaluated_on": configuration.first.get("evaluated_on"),
            "table": self.title,
            "label": configuration.label,
            "ranked_by": self.metric,
            "differs": configuration.differs,
            "n": len(configuration.repeats),
            "seeds": list(configuration.repeats),
            "metrics": row.metrics,
            "gap_closed": row.gap_closed,
            "versus_baseline": row.versus,
        }


def analyse(
    configurations: list[Configuration],
    baseline: str | None = None,
    metric: str | None = None,
    better: Better | None = None,
) -> list[Table]:
    """Without a `baseline`, methods are tested against naive where it was run; without a `metric`, by the headline.

    `better` is the metric's direction, in place of the one that it declares.
    """
    methods = {name for configuration in configurations for name in (configuration.method, configuration.label)}
    if baseline is not None and baseline not in methods:
        raise ConfigError(f"No run is of the baseline '{baseline}'. Choose from: {', '.join(sorted(methods))}.")
    if better is not None and metric is None:
        raise ConfigError("--better gives the direction of --metric, so name the metric too.")
    by_protocol = defaultdict(list)
    for configuration in configurations:
        by_protocol[configuration.protocol].append(configuration)
    tables = [table for title in sorted(by_protocol) for table in _tables(title, by_protocol[title], metric)]
    if metric is not None and not any(table.labels_of(metric) for table in tables):
        known = sorted({label for table in tables for label in table.readings})
        raise ConfigError(f"No run has the metric '{metric}'. Choose from: {', '.join(known)}.")
    for table in tables:
        _set_against_baseline(table, baseline or "naive")
        _rank(table, better)
    return tables


def _tables(title: str, configurations: list[Configuration], metric: str | None) -> list[Table]:
    """One table, or if the ranked metric was measured in several ways, one for each of them."""
    rows = [Row(*pair) for pair in zip(configurations, read_metrics(configurations), strict=True)]
    leading = _headline([configuration.first for configuration in configurations])
    _add_intransigence(rows)
    whole = Table(title, metric or leading, leading, rows)
    labels = whole.labels_of(whole.metric) or [metric or "seconds"]
    tables = []
    for label in labels:
        members = [row for row in rows if label in row.readings or row.readings.keys().isdisjoint(labels)]
        own_title = title if len(labels) == 1 else f"{title}, by {label}"
        own_headline = label if label in whole.labels_of(leading) else leading
        tables.append(Table(own_title, label, own_headline, [Row(row.configuration, row.readings) for row in members]))
    return tables


def _headline(records: list[Record]) -> str:
    names = {headline(record) for record in records}
    return min(names, key=track_of(records[0]).headlines.index)


def _rank(table: Table, better: Better | None) -> None:
    """A row whose metric is undefined in some seeds comes after those that have it in more, whatever its mean."""
    metric = table.metric
    quantity = table.quantity(metric)
    better = better or (quantity.better if quantity else None)
    if better is None and metric in table.readings:
        advice = "" if quantity else f" {how_to_declare(table.readings[metric].name)}"
        raise ConfigError(f"{metric} declares no direction to rank by. Add --better higher or --better lower.{advice}")
    sign = 1 if better == "lower" else -1
    table.rows.sort(
        key=lambda row: (row.undefined_share(metric), sign * (row.mean(metric) or 0), row.configuration.label)
    )


class _ReferenceRows:
    """`References`, for the rows of a table."""

    def __init__(self, name: str, rows: list[Row]) -> None:
        self.references = References(name, [row.configuration for row in rows])
        self.rows = {id(row.configuration): row for row in rows}

    def of(self, row: Row) -> Row | None:
        return self.rows.get(id(self.references.of(row.configuration)))


def _set_against_baseline(table: Table, baseline: str) -> None:
    baselines, naive, joint = (_ReferenceRows(name, table.rows) for name in (baseline, "naive", "joint"))
    was_run = bool(baselines.references.of_method)
    has_bounds = track_of(table.rows[0].configuration.first) is TASKS
    for row in table.rows:
        if has_bounds:
            row.gap_closed = _gap_closed(table.headline, row, naive.of(row), joint.of(row))
        other = baselines.of(row)
        row.lacks_baseline = was_run and other is None
        if other is not None and other is not row:
            row.versus = _versus(table.metric, row, other)
    tests = [row.versus for row in table.rows if row.versus and row.versus["p"] is not None]
    for versus, adjusted in zip(tests, holm([versus["p"] for versus in tests]), strict=True):
        versus["p_holm"] = adjusted


def _versus(metric: str, own: Row, other: Row) -> dict[str, Any]:
    differences = []
    # The seeds in which a metric is defined are not a fair sample of all.
    if not own.undefined_share(metric) and not other.undefined_share(metric):
        pairs = _pairs(own.readings[metric].values, other.readings[metric].values)
        differences = [ours - theirs for ours, theirs in pairs]
    return {
        "baseline": other.configuration.label,
        "method": other.configuration.method,
        "trained_otherwise": training_differences(own.configuration, other.configuration),
        "metric": metric,
        "difference": summarise(differences),
        "p": paired_p_value(differences),
        "p_holm": None,
    }


def _pairs(first: dict[int, float | None], second: dict[int, float | None]) -> list[tuple[float, float]]:
    """The two values at each seed where both are defined."""
    pairs = [(value, second.get(seed)) for seed, value in first.items()]
    return [(ours, theirs) for ours, theirs in pairs if ours is not None and theirs is not None]


def _add_intransigence(rows: list[Row]) -> None:
    references = References("cumulative", [row.configuration for row in rows])
    for row in rows:
        cumulative = references.of(row.configuration)
        if cumulative is None:
            continue
        theirs = _last_task_accuracies(cumulative)
        shortfalls: dict[int, float | None] = {}
        for seed, ours in _last_task_accuracies(row.configuration).items():
            best = theirs.get(seed)
            if best is not None:
                shortfalls[seed] = None if ours is None else best - ours
        if shortfalls:
            row.readings["intransigence"] = Reading("intransigence", LOWER_RATE, shortfalls)


def _last_task_accuracies(configuration: Configuration) -> dict[int, float | None]:
    """By seed. Undefined for a run such as joint's, which did not come to the last task from the one before."""
    accuracies: dict[int, float | None] = dict.fromkeys(configuration.diverged)
    for seed, record in configuration.runs.items():
        matrix = record.get("accuracy_matrix")
        # The first task's row tells which stages were evaluated. The last one's is blank until its turn.
        accuracies[seed] = matrix[-1][-1] if matrix and None not in matrix[0] else None
    return accuracies


def _gap_closed(metric: str, own: Row, naive: Row | None, joint: Row | None) -> float | None:
    if naive is None or joint is None or any(row.undefined_share(metric) for row in (own, naive, joint)):
        return None
    ours, lower, upper = (row.metrics[metric]["mean"] for row in (own, naive, joint))
    return None if upper <= lower else (ours - lower) / (upper - lower)
