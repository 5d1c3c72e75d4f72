"""The geometry of the comparison page's charts. The template turns it into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from cl_bench.results.comparison.analysis import Row, Table
from cl_bench.results.comparison.statistics import summarise

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 440, 300, 52, 16, 12, 44
Point = tuple[float, float]


@dataclass
class Series:
    """`rank` picks the colour. `band` is a closed outline."""

    label: str
    rank: int
    points: list[Point]
    band: list[Point] = field(default_factory=list)


@dataclass
class Axis:
    title: str
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def around(cls, title: str, values: Sequence[float], whole: bool = False) -> "Axis":
        low, high = min(values), max(values)
        span = high - low or abs(high) or 1.0
        power = 10 ** math.floor(math.log10(span / 6))
        step = max(next(size * power for size in (1, 2, 5, 10, 20) if span / (size * power) <= 6), int(whole))
        low, high = low - 0.05 * span, high + 0.05 * span
        return cls(
            title, low, high, [tick * step for tick in range(math.ceil(low / step), math.floor(high / step) + 1)]
        )

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class Chart:
    def __init__(self, title: str, x: str, y: str, series: list[Series], front: Sequence[Point] = ()) -> None:
        points = [point for one in series for point in (*one.points, *one.band)]
        self.title, self.series, self.front = title, series, front
        self.x_axis = Axis.around(x, [point[0] for point in points], whole=not front)
        self.y_axis = Axis.around(y, [point[1] for point in points])

    def x(self, value: float) -> float:
        return round(LEFT + self.x_axis.share(value) * (WIDTH - LEFT - RIGHT), 1)

    def y(self, value: float) -> float:
        return round(HEIGHT - BOTTOM - self.y_axis.share(value) * (HEIGHT - TOP - BOTTOM), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)


def _is_rate(table: Table, metric: str) -> bool:
    quantity = table.quantity(metric)
    return quantity is not None and quantity.unit == "rate"


def _axis_title(table: Table, metric: str) -> str:
    name = table.readings[metric].name
    return name.replace("_", " ") + metric.removeprefix(name) + " (%)" * _is_rate(table, metric)


def curve_chart(table: Table, rows: list[Row], curve: str, metric: str, title: str, x: str) -> Chart | None:
    """Each row's mean along a curve of its records, in a band of one standard deviation."""
    name = table.readings[metric].name
    scale = 100 if _is_rate(table, metric) else 1
    ceiling = 1.0 if _is_rate(table, metric) else math.inf
    series = []
    for rank, row in enumerate(rows):
        records = row.readings[metric].records.values() if metric in row.readings else []
        runs = [record.get("curves", {}).get(curve, []) for record in records]
        summaries = [(at[0]["step"], summarise([point.get(name) for point in at])) for at in zip(*runs, strict=False)]
        found = [(step, s["mean"], s["std"] or 0) for step, s in summaries if s["mean"] is not None]
        upper = [(step, scale * min(mean + deviation, ceiling)) for step, mean, deviation in found]
        lower = [(step, scale * (mean - deviation)) for step, mean, deviation in reversed(found)]
        if found:
            series.append(
                Series(row.configuration.label, rank, [(at, scale * mean) for at, mean, _ in found], upper + lower)
            )
    return Chart(title, x, _axis_title(table, metric), series) if series else None


def pareto_front(points: Sequence[Point], lower_x_is_better: bool) -> list[Point]:
    """The points that no other beats on both axes, where a higher y is better.

    >>> pareto_front([(1, 5), (2, 4), (3, 9)], lower_x_is_better=True)
    [(1, 5), (3, 9)]
    """
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point[0] if lower_x_is_better else -point[0], -point[1])):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front


def front_chart(table: Table, title: str, x: str, y: str) -> Chart | None:
    """The rows' means of two metrics, with their Pareto front. A higher `y` must be better."""
    across = table.quantity(x)
    if across is None or table.quantity(y) is None:
        return None
    x_scale = 100.0 if _is_rate(table, x) else 1.0
    x_title = _axis_title(table, x)
    if across.unit == "bytes":
        large = any((row.mean(x) or 0) >= 1e5 for row in table.rows)
        x_scale = 1e-6 if large else 1.0
        x_title = "memory (MB)" if large else "memory (bytes)"
    y_scale = 100 if _is_rate(table, y) else 1
    series = [
        Series(row.configuration.label, rank, [(x_scale * row.metrics[x]["mean"], y_scale * row.metrics[y]["mean"])])
        for rank, row in enumerate(table.rows)
        if not row.undefined_share(x) and not row.undefined_share(y)
    ]
    front = pareto_front([one.points[0] for one in series], lower_x_is_better=across.better == "lower")
    return Chart(title, x_title, _axis_title(table, y), series, front) if series else None
