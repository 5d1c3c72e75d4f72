"""The columns that the terminal, LaTeX and HTML tables share."""

from dataclasses import dataclass

from cl_bench.results.comparison.analysis import Row, Table
from cl_bench.results.wording import UNDEFINED, percent

_BESIDE = {
    "final_accuracy": "final accuracy",
    "average_accuracy": "average accuracy",
    "average_incremental_accuracy": "incremental",
    "forgetting": "forgetting",
    "worst_group_accuracy": "worst group",
    "equal_opportunity_gap": "TPR gap",
    "anytime_accuracy": "anytime",
    "min_accuracy": "min-ACC",
    "intransigence": "intransigence",
    "accuracy": "accuracy",
    "retrainings": "retrainings",
    "static_regret": "static regret",
    "dynamic_regret": "dynamic regret",
    "detection_delay": "delay",
    "miss_rate": "missed",
    "false_alarms": "false alarms",
}


@dataclass(frozen=True)
class Cell:
    """`value` is what the cell sorts by."""

    text: str
    value: float | str | None = None


def _unit(table: Table, metric: str) -> str:
    quantity = table.quantity(metric)
    return quantity.unit if quantity else ""


def _number(value: float | None, unit: str) -> str:
    if value is None or unit == "rate":
        return percent(value)
    if unit == "bytes":
        return f"{value / 1e6:z.2f}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.3g}"


def _title(table: Table, metric: str) -> str:
    name = table.readings[metric].name if metric in table.readings else metric
    short = {**_BESIDE, "total_cost": "loss + cost", "memory_bytes": "memory"}.get(name, name)
    unit = _unit(table, metric)
    suffix = {"rate": " %", "bytes": " MB", "": "", name: ""}.get(unit, f" ({unit})")
    return short + metric.removeprefix(name) + suffix


def _seeds(row: Row, metric: str) -> Cell:
    """How many seeds the ranked metric's mean is over, and of how many if that is not all."""
    defined = row.metrics.get(metric, {}).get("n", 0)
    seeds = len(row.configuration.repeats.keys() | row.configuration.diverged)
    return Cell(str(defined) if defined == seeds else f"{defined} of {seeds}", defined)


def _means(table: Table, metric: str, spread: bool = True) -> list[Cell]:
    """A mean over another number of seeds than the row states has its own."""
    unit = _unit(table, metric)
    cells = []
    for row in table.rows:
        summary = row.metrics.get(metric, {})
        text = _number(summary.get("mean"), unit)
        if spread and summary.get("std") is not None:
            text += f" ± {_number(summary['std'], unit)}"
        if summary.get("n") and summary["n"] != _seeds(row, table.metric).value:
            text += f" (n={summary['n']})"
        cells.append(Cell(text, summary.get("mean")))
    return cells


def _interval(row: Row, metric: str, unit: str) -> Cell:
    low, high = row.metrics.get(metric, {}).get("ci95") or (None, None)
    return Cell(UNDEFINED if low is None else f"[{_number(low, unit)}, {_number(high, unit)}]", low)


def _difference(row: Row, metric: str, unit: str) -> Cell:
    if not row.versus or row.versus["difference"]["mean"] is None:
        return Cell(UNDEFINED)
    mean = row.versus["difference"]["mean"]
    pairs = row.versus["difference"]["n"]
    own_count = "" if pairs == _seeds(row, metric).value else f" (n={pairs})"
    return Cell(("+" if mean > 0 else "") + _number(mean, unit) + own_count, mean)


def _p_value(row: Row) -> Cell:
    p = row.versus["p_holm"] if row.versus else None
    return Cell(UNDEFINED if p is None else "<0.001" if p < 0.001 else f"{p:.3f}", p)


def _beside(table: Table) -> list[str]:
    """The other metrics that get a column."""
    names = list(_BESIDE)
    if not table.headline.startswith("final_accuracy"):
        names.remove("average_incremental_accuracy")
    # With test sets of one size, the two are one number.
    if all(percent(row.mean("final_accuracy")) == percent(row.mean("average_accuracy")) for row in table.rows):
        repeats_final = "final_accuracy" in (table.metric, table.headline) and table.metric != "average_accuracy"
        names.remove("average_accuracy" if repeats_final else "final_accuracy")
    return [label for name in names for label in table.labels_of(name) if label != table.metric]


def columns(table: Table) -> dict[str, list[Cell]]:
    """By heading. A column with nothing in it is left out."""
    rows = table.rows
    metric = table.metric
    unit = _unit(table, metric)
    baseline = next((row.versus["method"] for row in rows if row.versus), "baseline")
    costs = [label for name in ("seconds", "memory_bytes") for label in table.labels_of(name) if label != metric]
    found = {
        "method": [Cell(row.configuration.label, row.configuration.label) for row in rows],
        "seeds": [_seeds(row, metric) for row in rows],
        _title(table, metric): _means(table, metric),
        "95% interval": [_interval(row, metric, unit) for row in rows],
        f"vs {baseline}": [_difference(row, metric, unit) for row in rows],
        "p (Holm)": [_p_value(row) for row in rows],
        "gap closed %": [Cell(percent(row.gap_closed, 0), row.gap_closed) for row in rows],
        **{_title(table, label): _means(table, label) for label in _beside(table)},
        **{_title(table, label): _means(table, label, spread=False) for label in costs},
    }
    return {heading: cells for heading, cells in found.items() if any(cell.value is not None for cell in cells)}
