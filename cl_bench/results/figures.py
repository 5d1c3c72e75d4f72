"""The figures of a run, drawn from its record alone."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from cl_bench.metrics.fairness import GAPS
from cl_bench.results.headline import headline, headline_curve
from cl_bench.results.record import Record, method_name, problem_name
from cl_bench.results.run_log import View
from cl_bench.results.wording import positive_class_note, too_small, worst_groups

# Names come from users, so a dollar sign in one is not the start of a formula.
STYLE: Any = {"text.parse_math": False, "text.usetex": False, "axes.spines.top": False, "axes.spines.right": False}
Drawing = Callable[[Figure, Record], object]
_MOST_LABELS = 12
_MOST_BARS = 30
_GREY = "#999999"
_FORGOTTEN = "#f4b183"


def new_figure(width: float = 6.4, height: float = 4.2) -> Figure:
    # Not through pyplot, which would pick a window system and keep every figure alive.
    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def legend_beside(axes: Axes, handles: list[Patch] | None = None) -> None:
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def short(name: str, width: int = 18) -> str:
    return name if len(name) <= width else f"{name[: width - 1]}…"


def _percentages(values: object) -> np.ndarray:
    return 100 * np.array(values, dtype=float)


def _task_labels(record: Record) -> list[str]:
    return [f"{index + 1}: {short(task['name'])}" for index, task in enumerate(record["tasks"])]


def _stage_axis(axes: Axes, n_stages: int) -> None:
    axes.set(xlabel="after training on task", xlim=(0.5, n_stages + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(_MOST_LABELS, integer=True, min_n_ticks=1))


def draw_matrix(axes: Axes, record: Record) -> None:
    matrix = _percentages(record["accuracy_matrix"])
    size = len(matrix)
    colours = colormaps["viridis"].with_extremes(bad="#eeeeee")
    image = axes.imshow(
        matrix, cmap=colours, vmin=0, vmax=100, extent=(0.5, size + 0.5, size + 0.5, 0.5), aspect="auto"
    )
    axes.figure.colorbar(image, ax=axes, label="accuracy (%)")
    _stage_axis(axes, size)
    axes.set_ylabel("evaluated on task")
    if size <= _MOST_LABELS:
        axes.set_yticks(range(1, size + 1), _task_labels(record))
        for task, stage in np.argwhere(~np.isnan(matrix)):
            value = matrix[task, stage]
            text = f"{value:.1f}" if size <= 6 else f"{value:.0f}"
            colour = "black" if value > 60 else "white"
            axes.text(stage + 1, task + 1, text, ha="center", va="center", color=colour, in_layout=False)


def draw_task_curves(axes: Axes, record: Record) -> None:
    matrix = _percentages(record["accuracy_matrix"])
    size = len(matrix)
    stages, few = np.arange(1, size + 1), size <= 10
    for task, label in enumerate(_task_labels(record)):
        style = (
            {"marker": "o", "label": label}
            if few
            else {"color": colormaps["viridis"](task / size), "marker": ".", "alpha": 0.6}
        )
        axes.plot(stages[task:], matrix[task, task:], **style)
    label = "all samples so far" if headline(record) == "final_accuracy" else "average so far"
    axes.plot(stages, _percentages(headline_curve(record)), "k--", marker="_", label=label)
    _stage_axis(axes, size)
    axes.set_ylabel("accuracy (%)")
    axes.grid(alpha=0.3)
    legend_beside(axes)


def draw_groups(axes: Axes, record: Record) -> None:
    groups = {name: group for name, group in record["groups"].items() if group["count"]}
    names = list(groups)
    axes.set(xlabel="group", ylabel="accuracy (%)", ylim=(0, 100))
    if len(names) > _MOST_BARS:
        names = worst_groups(record, _MOST_BARS)
        axes.set_xlabel(f"the worst {_MOST_BARS} of {len(groups)} groups")
    final = _percentages([groups[name]["accuracy"][-1] for name in names])
    lost = np.nan_to_num(_percentages([groups[name]["forgetting"] for name in names])).clip(0, 100 - final)
    small = np.isin(names, list(too_small(record)))
    bars = axes.bar(range(len(names)), final, color=np.where(small, _GREY, "C0"))
    axes.bar(range(len(names)), np.where(small, 0, lost), bottom=final, color=_FORGOTTEN)
    key = [Patch(color="C0", label="final"), Patch(color=_FORGOTTEN, label="forgotten")]
    if small.any():
        key.append(
            Patch(color=_GREY, label=f"* too small to judge:\nunder {record['small_groups']['minimum']} samples")
        )
    if len(names) <= _MOST_LABELS:
        axes.bar_label(
            bars, [f"{v:.1f}" if v > 8 else "" for v in final], label_type="center", color="white", fontsize=8
        )
    crowded = len(names) * max(len(short(name)) for name in names) > 50
    labels = [short(name) + "*" * bool(marked) for name, marked in zip(names, small, strict=True)]
    axes.set_xticks(range(len(names)), labels, rotation=90 if crowded else 0)
    legend_beside(axes, key)


def draw_stability_gap(axes: Axes, record: Record) -> None:
    """Accuracy within the tasks too, which shows the dip that follows each boundary."""
    labels = _task_labels(record)
    for task, label in enumerate(labels):
        points = [point for point in record["evaluations"] if len(point["accuracies"]) > task]
        accuracies = _percentages([point["accuracies"][task] for point in points])
        axes.plot(
            [point["step"] for point in points],
            accuracies,
            marker=".",
            markevery=[-1],
            label=label if task < 10 else None,
        )
    for boundary in np.cumsum([task["steps"] for task in record["tasks"]])[:-1]:
        axes.axvline(boundary, color="grey", linewidth=0.5)
    axes.set(xlabel="step", ylabel="accuracy (%)")
    legend_beside(axes)


def draw_gaps(axes: Axes, record: Record) -> None:
    stages = record["curves"]["stage"]
    gaps = [name for name in GAPS if name in record["metrics"]]
    # Markers of falling size, as the odds gap often equals the opportunity gap.
    for order, name in enumerate(gaps):
        values = _percentages([stage.get(name) for stage in stages])
        label = name.removesuffix("_gap").replace("_", " ")
        axes.plot(range(1, len(stages) + 1), values, marker="o", markersize=max(11 - 2.5 * order, 3), label=label)
    _stage_axis(axes, len(stages))
    axes.set(ylabel="highest minus lowest group (points)", ylim=(0, None))
    notes = [positive_class_note(record)]
    if small := record.get("small_groups"):
        notes.append(f"Rates on under {small['minimum']} samples are left out.")
    axes.set_title("\n".join(filter(None, notes)), fontsize=9, loc="left")
    axes.grid(alpha=0.3)
    legend_beside(axes)


def on_one_axes(section: str, draw: Callable[[Axes, Record], None]) -> Drawing:
    """Drawn for the records that have `section`."""
    return lambda figure, record: draw(figure.add_subplot(), record) if record.get(section) else None


TASK_DRAWINGS = {
    "accuracy_matrix": on_one_axes("accuracy_matrix", draw_matrix),
    "task_curves": on_one_axes("accuracy_matrix", draw_task_curves),
    "groups": on_one_axes("groups", draw_groups),
    "gaps": on_one_axes("groups", draw_gaps),
    "stability_gap": on_one_axes("evaluations", draw_stability_gap),
}


class Figures(View):
    title = "Drawing the figures"

    def __init__(self, drawings: Mapping[str, Drawing]) -> None:
        self.drawings = drawings

    def finish(self, record: Record, folder: Path) -> None:
        if record["status"] != "finished":
            return
        with rc_context(STYLE):
            for name, draw in self.drawings.items():
                figure = new_figure()
                draw(figure, record)
                if figure.axes:
                    figure.suptitle(f"{method_name(record)} on {problem_name(record, ', {} setting')}")
                    figure.savefig(folder / f"{name}.png")
