"""A comparison as one self-contained HTML page."""

from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from cl_bench.results.comparison import charts
from cl_bench.results.comparison.analysis import Row, Table
from cl_bench.results.comparison.columns import columns
from cl_bench.results.comparison.exports import LEGEND
from cl_bench.results.wording import SETTINGS, percent

MOST_DRAWN = 10
MOST_TASKS = 20
MOST_GROUPS = 20


def _matrix(row: Row) -> dict[str, Any] | None:
    """The mean over seeds, at no more than MOST_TASKS evenly spaced tasks."""
    matrices = [run["accuracy_matrix"] for run in row.configuration.runs.values() if run.get("accuracy_matrix")]
    if not matrices:
        return None
    mean = np.array(matrices, dtype=float).mean(axis=0)
    shown = np.unique(np.linspace(0, len(mean) - 1, MOST_TASKS).round().astype(int))
    values = [[None if np.isnan(value) else value for value in line] for line in mean[np.ix_(shown, shown)].tolist()]
    return {"label": row.configuration.label, "tasks": (shown + 1).tolist(), "cells": values}


def _fairness(rows: list[Row]) -> dict[str, Any] | None:
    """Each group's mean final accuracy. Groups that only some seeds have, such as drawn angles, are left out."""
    means = []
    for row in rows:
        runs = [run.get("groups", {}) for run in row.configuration.runs.values()]
        finals = {name: [groups.get(name, {}).get("accuracy", [None])[-1] for groups in runs] for name in runs[0]}
        means.append({name: sum(values) / len(values) for name, values in finals.items() if None not in values})
    names = list(dict.fromkeys(name for by_group in means for name in by_group))
    worst = set(sorted(names, key=lambda name: min(by_group.get(name, 1) for by_group in means))[:MOST_GROUPS])
    shown = [name for name in names if name in worst]
    lines = [
        (row.configuration.label, [by_group.get(name) for name in shown])
        for row, by_group in zip(rows, means, strict=True)
    ]
    return {"groups": shown, "of": len(names), "lines": lines} if names else None


def _section(table: Table) -> dict[str, Any]:
    cells, drawn = columns(table), table.rows[:MOST_DRAWN]
    stage_curves = {"average_accuracy": "Accuracy on the tasks so far", "worst_group_accuracy": "The worst group"}
    stage_curves["equal_opportunity_gap"] = "The gap in true positive rates"
    round_curves = {name: name.replace("_", " ").capitalize() for name in ("static_regret", "dynamic_regret")}
    figures = [
        *(charts.curve_chart(drawn, "stage", name, title, "after task", True) for name, title in stage_curves.items()),
        *(charts.curve_chart(drawn, "round", name, title, "round", False) for name, title in round_curves.items()),
        charts.front_chart(table.rows, "Stability against plasticity", "plasticity", "stability"),
        charts.front_chart(table.rows, "Accuracy against memory", "memory_bytes", "average_accuracy"),
    ]
    return {
        "title": table.problem,
        "setting": SETTINGS.get(table.rows[0].configuration.first.get("setting", "")),
        "headings": list(cells),
        "rows": list(zip(*cells.values(), strict=True)),
        "drawn": [row.configuration.label for row in drawn],
        "charts": [figure for figure in figures if figure is not None],
        "matrices": [matrix for row in drawn if (matrix := _matrix(row)) is not None],
        "fairness": _fairness(drawn),
    }


def as_html(tables: list[Table], notes: list[str]) -> str:
    source = files("cl_bench.results.comparison").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    sections = [_section(table) for table in tables]
    return template.render(sections=sections, notes=notes, legend=LEGEND, percent=percent, box=charts, most=MOST_DRAWN)
