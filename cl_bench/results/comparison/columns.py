"""The columns that the terminal, LaTeX and HTML tables share."""

from dataclasses import dataclass

from cl_bench.results.comparison.analysis import Row, Table
from cl_bench.results.wording import UNDEFINED, is_rate, percent

_BESIDE = {
    "average_accuracy": "accuracy",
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


def _number(metric: str, value: float | None) -> str:
    if value is None or is_rate(metric):
        return percent(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.3g}"


def _title(metric: str) -> str:
    return {**_BESIDE, "total_cost": "loss + cost"}.get(metric, metric) + (" %" if is_rate(metric) else "")


def _mean(row: Row, metric: str, spread: bool = True) -> Cell:
    mean, deviation = row.mean(metric), row.metrics.get(metric, {}).get("std") if spread else None
    return Cell(_number(metric, mean) + ("" if deviation is None else f" ± {_number(metric, deviation)}"), mean)


def _interval(row: Row, metric: str) -> Cell:
    low, high = row.metrics.get(metric, {}).get("ci95") or (None, None)
    return Cell(UNDEFINED if low is None else f"[{_number(metric, low)}, {_number(metric, high)}]", low)


def _difference(row: Row, metric: str) -> Cell:
    mean = row.versus["difference"]["mean"] if row.versus else None
    return Cell(("+" if mean and mean > 0 else "") + _number(metric, mean), mean)


def _p_value(row: Row) -> Cell:
    p = row.versus["p_holm"] if row.versus else None
    return Cell(UNDEFINED if p is None else "<0.001" if p < 0.001 else f"{p:.3f}", p)


def _megabytes(row: Row) -> Cell:
    held = row.mean("memory_bytes")
    return Cell(UNDEFINED if held is None else f"{held / 1e6:.2f}", held)


def columns(table: Table) -> dict[str, list[Cell]]:
    """By heading. A column with nothing in it is left out."""
    rows, metric = table.rows, table.metric
    baselines = {row.versus["baseline"] for row in rows if row.versus}
    beside = [name for name in _BESIDE if name != metric and any(name in row.metrics for row in rows)]
    baseline = baselines.pop() if len(baselines) == 1 else "baseline"
    found = {
        "method": [Cell(row.configuration.label, row.configuration.label) for row in rows],
        "seeds": [Cell(str(len(row.configuration.runs)), len(row.configuration.runs)) for row in rows],
        _title(metric): [_mean(row, metric) for row in rows],
        "95% interval": [_interval(row, metric) for row in rows],
        f"vs {baseline.partition(' ')[0]}": [_difference(row, metric) for row in rows],
        "p (Holm)": [_p_value(row) for row in rows],
        "gap closed %": [Cell(percent(row.gap_closed, 0), row.gap_closed) for row in rows],
        **{_title(name): [_mean(row, name) for row in rows] for name in beside},
        "seconds": [_mean(row, "seconds", spread=False) for row in rows],
        "memory MB": [_megabytes(row) for row in rows],
    }
    return {heading: cells for heading, cells in found.items() if any(cell.value is not None for cell in cells)}
