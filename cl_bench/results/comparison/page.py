"""A comparison as one self-contained HTML page."""

from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from cl_bench.results.comparison import charts
from cl_bench.results.comparison.analysis import Row, Table
from cl_bench.results.comparison.columns import columns
from cl_bench.results.comparison.exports import LEGEND
from cl_bench.results.comparison.notes import table_notes
from cl_bench.results.wording import SETTINGS, percent, positive_class_note, too_small

MOST_DRAWN = 10
MOST_TASKS = 20
MOST_GROUPS = 20


def _matrix(row: Row) -> dict[str, Any] | None:
    """The mean over seeds, at no more than MOST_TASKS evenly spaced tasks. A cell that any seed lacks is blank."""
    matrices = [run["accuracy_matrix"] for run in row.configuration.runs.values() if run.get("accuracy_matrix")]
    if not matrices:
        return None
    mean = np.array(matrices, dtype=float).mean(axis=0)
    shown = np.unique(np.linspace(0, len(mean) - 1, MOST_TASKS).round().astype(int))
    values = [[None if np.isnan(value) else value for value in line] for line in mean[np.ix_(shown, shown)].tolist()]
    return {"label": row.configuration.label, "tasks": (shown + 1).tolist(), "cells": values}


def _final_accuracies(row: Row) -> dict[str, dict[str, Any]]:
    """Each group's mean final accuracy, and whether it is too small to judge in any seed.

    Groups that only some seeds have, such as drawn angles, are left out.
    """
    by_seed = [[run for run in runs if run.get("groups")] for runs in row.configuration.repeats.values()]
    records = [runs[0] for runs in by_seed if runs]
    small = {name for record in records for name in too_small(record)}
    cells = {}
    for name in records[0]["groups"] if records else ():
        values = [record["groups"].get(name, {}).get("accuracy", [None])[-1] for record in records]
        if None not in values:
            cells[name] = {"value": sum(values) / len(values), "small": name in small}
    return cells


def _fairness(rows: list[Row]) -> dict[str, Any] | None:
    """The worst groups. Those too small to judge take only the places that are left."""
    by_row = [_final_accuracies(row) for row in rows]
    names = list(dict.fromkeys(name for cells in by_row for name in cells))

    def lowest(name: str) -> tuple[bool, float]:
        return min((cells[name]["small"], cells[name]["value"]) for cells in by_row if name in cells)

    worst = set(sorted(names, key=lowest)[:MOST_GROUPS])
    shown = [name for name in names if name in worst]
    lines = [
        (row.configuration.label, [cells.get(name) for name in shown]) for row, cells in zip(rows, by_row, strict=True)
    ]
    any_small = any(cell["small"] for _, cells in lines for cell in cells if cell)
    return {"groups": shown, "of": len(names), "lines": lines, "any_small": any_small} if names else None


def _charts(table: Table) -> list[charts.Chart]:
    records = (run for row in table.rows for run in row.configuration.runs.values())
    positive = next(filter(None, map(positive_class_note, records)), None)
    gap_title = ". ".join(filter(None, ["The gap in true positive rates", positive]))
    curves = [
        ("stage", table.headline, "Accuracy on the tasks so far", "after task"),
        ("stage", "worst_group_accuracy", "The worst group", "after task"),
        ("stage", "equal_opportunity_gap", gap_title, "after task"),
        ("round", "static_regret", "Static regret", "round"),
        ("round", "dynamic_regret", "Dynamic regret", "round"),
    ]
    found = [
        charts.curve_chart(table, table.rows[:MOST_DRAWN], curve, label, title, x)
        for curve, name, title, x in curves
        for label in table.labels_of(name)
    ]
    found.append(charts.front_chart(table, "Stability against plasticity", "plasticity", "stability"))
    found.append(charts.front_chart(table, "Accuracy against memory", "memory_bytes", table.headline))
    return [chart for chart in found if chart is not None]


def _section(table: Table) -> dict[str, Any]:
    cells = columns(table)
    drawn = table.rows[:MOST_DRAWN]
    return {
        "title": table.title,
        "notes": table_notes(table),
        "setting": SETTINGS.get(table.rows[0].configuration.first.get("setting", "")),
        "headings": list(cells),
        "rows": list(zip(*cells.values(), strict=True)),
        "drawn": [row.configuration.label for row in drawn],
        "charts": _charts(table),
        "matrices": [matrix for row in drawn if (matrix := _matrix(row)) is not None],
        "fairness": _fairness(drawn),
    }


def as_html(tables: list[Table], notes: list[str]) -> str:
    source = files("cl_bench.results.comparison").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    sections = [_section(table) for table in tables]
    return template.render(sections=sections, notes=notes, legend=LEGEND, percent=percent, box=charts, most=MOST_DRAWN)
