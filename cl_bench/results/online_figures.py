"""The figures of an online run, drawn from its record alone."""

import numpy as np
from matplotlib.axes import Axes

from cl_bench.results.figures import legend_beside, on_one_axes
from cl_bench.results.record import Record

_REGRETS = {"static_regret": "regret_bound", "dynamic_regret": "dynamic_regret_bound"}


def _curve(record: Record, name: str, curve: str = "round") -> np.ndarray:
    return np.array([point.get(name) for point in record["curves"][curve]], dtype=float)


def _mark_changes(axes: Axes, record: Record) -> None:
    for order, change in enumerate((record["changes"] or [])[:100]):
        axes.axvline(change, color="black", linestyle=":", linewidth=1, label=None if order else "true change")
    axes.set_xlabel("round")
    if axes.get_legend_handles_labels()[0]:
        legend_beside(axes)


def draw_regret(axes: Axes, record: Record) -> None:
    rounds, highest = _curve(record, "step"), 0.0
    for name, bound in _REGRETS.items():
        if name in record["metrics"]:
            mean, deviation = _curve(record, name), np.nan_to_num(_curve(record, f"{name}_std"))
            [line] = axes.plot(rounds, mean, label=name.replace("_", " "))
            axes.fill_between(rounds, mean - deviation, mean + deviation, color=line.get_color(), alpha=0.2)
            highest = max(highest, (np.abs(mean) + deviation).max())
            if bound in record["metrics"]:
                label = f"its bound, {record['metrics'][bound]:,.0f} at the end"
                axes.plot(rounds, _curve(record, bound), "--", color=line.get_color(), label=label)
    # A loose bound leaves the frame, so that the regret stays readable.
    axes.set_ylim(top=min(axes.get_ylim()[1], 5 * highest or 1))
    axes.set_ylim(bottom=max(axes.get_ylim()[0], -1.1 * highest or -1))
    axes.set_ylabel("regret: mean ± deviation over repeats")
    _mark_changes(axes, record)


def draw_growth(axes: Axes, record: Record) -> None:
    name, growth, rounds = (
        next(name for name in _REGRETS if name in record["metrics"]),
        record["growth"],
        _curve(record, "step"),
    )
    regret, fitted = _curve(record, name), rounds[rounds >= growth["from_round"]]
    interval = " [{:.2f}, {:.2f}]".format(*growth["ci95"]) if growth["ci95"] else ""
    axes.loglog(rounds[regret > 0], regret[regret > 0], ".", label="mean over repeats")
    axes.loglog(
        fitted, growth["scale"] * fitted ** growth["exponent"], label=f"exponent {growth['exponent']:.2f}{interval}"
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.set(xlabel="round", ylabel=name.replace("_", " "))
    axes.legend(frameon=False)


def draw_weights(axes: Axes, record: Record) -> None:
    weights = np.array(record["expert_weights"]).T
    axes.stackplot(_curve(record, "step"), weights, labels=[f"expert {n + 1}" for n in range(min(len(weights), 10))])
    axes.set(ylabel="weight, mean over repeats", ylim=(0, 1))
    _mark_changes(axes, record)


def draw_loss(axes: Axes, record: Record) -> None:
    axes.plot(_curve(record, "step", "loss"), _curve(record, "loss", "loss"), label="mean loss")
    if alarms := record["alarms"]:
        rounds = [at for raised in alarms for at in raised]
        heights = [0.98 - 0.2 * repeat / len(alarms) for repeat, raised in enumerate(alarms) for _ in raised]
        axes.plot(rounds, heights, "r|", markersize=4, transform=axes.get_xaxis_transform(), label="alarms, by repeat")
        low, high = axes.get_ylim()
        axes.set_ylim(top=high + 0.3 * (high - low))
    axes.set_ylabel("loss")
    _mark_changes(axes, record)


ONLINE_DRAWINGS = {
    "regret": on_one_axes("regret_measured", draw_regret),
    "growth": on_one_axes("growth", draw_growth),
    "expert_weights": on_one_axes("expert_weights", draw_weights),
    "loss": on_one_axes("rounds_counted", draw_loss),
}
