"""The comparison itself: a table of rows per problem."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from cl_bench.errors import ConfigError
from cl_bench.results.comparison.grouping import Configuration
from cl_bench.results.comparison.statistics import holm, paired_p_value, summarise
from cl_bench.results.record import Record, name_fields
from cl_bench.results.wording import lower_is_better

_HEADLINES = ("average_accuracy", "accuracy", "dynamic_regret", "static_regret")
_OF_THE_METHOD = ("strategy.", "learner.", "detector.", "adaptation.", "metrics.")
_OF_THE_DATA = ("scenario.", "dataset.", "stream.", "data", "rounds", "repeats", "delay")


@dataclass
class Row:
    configuration: Configuration
    metrics: dict[str, dict[str, Any]]
    gap_closed: float | None = None
    versus: dict[str, Any] | None = None

    def mean(self, metric: str) -> float | None:
        return self.metrics.get(metric, {}).get("mean")

    def as_json(self) -> dict[str, Any]:
        configuration = self.configuration
        return {
            **name_fields(configuration.first),
            "evaluated_on": configuration.first.get("evaluated_on"),
            "differs": configuration.differs,
            "n": len(configuration.runs),
            "seeds": list(configuration.runs),
            "metrics": self.metrics,
            "gap_closed": self.gap_closed,
            "versus_baseline": self.versus,
        }


@dataclass
class Table:
    """`rows` are ranked by `metric`, best first."""

    problem: str
    metric: str
    rows: list[Row]


def analyse(configurations: list[Configuration], baseline: str | None = None, metric: str | None = None) -> list[Table]:
    """Without a `baseline`, methods are tested against naive where it was run."""
    methods = {name for configuration in configurations for name in (configuration.method, configuration.label)}
    if baseline is not None and baseline not in methods:
        raise ConfigError(f"No run is of the baseline '{baseline}'. Choose from: {', '.join(sorted(methods))}.")
    by_problem = defaultdict(list)
    for configuration in configurations:
        by_problem[configuration.problem].append(configuration)
    tables = [_table(problem, by_problem[problem], baseline or "naive", metric) for problem in sorted(by_problem)]
    known = sorted({name for table in tables for row in table.rows for name in row.metrics})
    if metric is not None and metric not in known:
        raise ConfigError(f"No run has the metric '{metric}'. Choose from: {', '.join(known)}.")
    return tables


def _values(record: Record) -> dict[str, float | None]:
    return {**record["metrics"], "seconds": record["seconds"]["total"]}


def _table(problem: str, configurations: list[Configuration], baseline: str, metric: str | None) -> Table:
    rows = []
    for configuration in configurations:
        runs = [_values(record) for record in configuration.runs.values()]
        names = dict.fromkeys(name for run in runs for name in run)
        rows.append(Row(configuration, {name: summarise([run.get(name) for run in runs]) for name in names}))
    if metric is None and any("retrainings" in row.metrics for row in rows):
        metric = "total_cost"
    metric = metric or next((name for name in _HEADLINES if any(row.mean(name) is not None for row in rows)), "seconds")
    references = {name: _References(name, configurations) for name in (baseline, "naive", "joint", "cumulative")}
    for row in rows:
        own = row.configuration
        row.gap_closed = _gap_closed(own, references["naive"].of(own), references["joint"].of(own))
        if (cumulative := references["cumulative"].of(own)) is not None:
            shortfalls = [theirs - ours for ours, theirs in _pairs(own, cumulative, _last_task_accuracy)]
            row.metrics["intransigence"] = summarise(shortfalls)
        if (other := references[baseline].of(own)) is not None and other is not own:
            differences = [ours - theirs for ours, theirs in _pairs(own, other, lambda run: _values(run).get(metric))]
            test = {"difference": summarise(differences), "p": paired_p_value(differences), "p_holm": None}
            row.versus = {"baseline": other.label, "metric": metric, **test}
    tests = [row.versus for row in rows if row.versus and row.versus["p"] is not None]
    for versus, adjusted in zip(tests, holm([versus["p"] for versus in tests]), strict=True):
        versus["p_holm"] = adjusted
    sign = 1 if lower_is_better(metric) else -1
    rows.sort(key=lambda row: (row.mean(metric) is None, sign * (row.mean(metric) or 0), row.configuration.label))
    return Table(problem, metric, rows)


class _References:
    """Finds, for a configuration, the runs of one method that it can fairly be set against.

    Those have the same data, and the same training too if there are several to choose from.
    """

    def __init__(self, name: str, configurations: list[Configuration]) -> None:
        self.by_data, self.by_training = defaultdict(list), defaultdict(list)
        for found in (found for found in configurations if name in (found.method, found.label)):
            self.by_data[self._data(found)].append(found)
            self.by_training[self._training(found)].append(found)

    @staticmethod
    def _data(configuration: Configuration) -> str:
        return repr(sorted(item for item in configuration.keys.items() if item[0].startswith(_OF_THE_DATA)))

    @staticmethod
    def _training(configuration: Configuration) -> str:
        return repr(sorted(item for item in configuration.keys.items() if not item[0].startswith(_OF_THE_METHOD)))

    def of(self, configuration: Configuration) -> Configuration | None:
        if not self.by_data:
            return None
        found = self.by_training.get(self._training(configuration)) or self.by_data.get(self._data(configuration), [])
        return found[0] if len(found) == 1 else None


def _pairs(first: Configuration, second: Configuration, read: Any) -> list[tuple[float, float]]:
    """The two configurations' values at each seed where both are defined."""
    pairs = [(read(run), read(second.runs[seed])) for seed, run in first.runs.items() if seed in second.runs]
    return [pair for pair in pairs if None not in pair]


def _last_task_accuracy(record: Record) -> float | None:
    """Undefined for a run such as joint's, which did not come to the last task from the one before."""
    matrix = record.get("accuracy_matrix")
    return matrix[-1][-1] if matrix and None not in matrix[-1] else None


def _gap_closed(own: Configuration, naive: Configuration | None, joint: Configuration | None) -> float | None:
    if naive is None or joint is None:
        return None
    ours, lower, upper = (
        summarise([run["metrics"].get("average_accuracy") for run in found.runs.values()])["mean"]
        for found in (own, naive, joint)
    )
    return None if None in (ours, lower, upper) or upper <= lower else (ours - lower) / (upper - lower)
