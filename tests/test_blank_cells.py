"""In the class setting, the cells of tasks yet to come are null. Older records have zeros there."""

import copy
import csv
import json
import re
from pathlib import Path

import pytest
from helpers import quick_run, read_offline_run

from cl_bench.results.console import Console, summary
from cl_bench.results.figures import draw_matrix, draw_task_curves, new_figure
from cl_bench.results.headline import headline_curve
from cl_bench.results.older import up_to_date
from cl_bench.results.run_log import StageResult
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_tables import tables_and_charts
from cl_bench.results.wandb_view import WandbView
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Cumulative, Joint, Replay


def with_future(record, value):
    """A copy that has `value` for the tasks yet to come, at each stage that was evaluated."""
    record = copy.deepcopy(record)
    matrix = record["accuracy_matrix"]
    for task, row in enumerate(matrix):
        row[:task] = [None if first is None else value for first in matrix[0][:task]]
    return record


@pytest.fixture(scope="module")
def runs(digits, tmp_path_factory):
    scenario = ClassSplit(digits, setting="class")
    options = {"output_dir": tmp_path_factory.mktemp("runs"), "train": {"steps": 15}}
    return [
        quick_run(scenario, method(), seed=seed, **options).record
        for method in (Replay, Cumulative, Joint)
        for seed in (0, 1)
    ]


@pytest.fixture
def blank(runs):
    return with_future(runs[0], None)


def matrix_rows(record):
    return summary(record).split("\n\n")[0].splitlines()[3:]


def test_the_console_leaves_them_blank_and_keeps_the_columns(runs, blank, capsys):
    zeros = matrix_rows(with_future(runs[0], 0.0))
    for task, (row, with_zeros) in enumerate(zip(matrix_rows(blank), zeros, strict=True)):
        assert row == with_zeros.replace(" 0.00", "     ", task)
    assert [row.count("n/a") for row in matrix_rows(with_future(runs[-1], None))] == [4] * 5
    column = [row[1] for row in blank["accuracy_matrix"]]
    stage = StageResult(task=1, name="2, 3", steps=2, accuracies=column, so_far=0.5, metrics={})
    Console().stage(stage)
    line = capsys.readouterr().out
    assert re.fullmatch(r"task 2/5 .*: [\d.]+% on it, [\d.]+% on the tasks so far\n", line)


def test_the_figures_leave_them_blank(runs, blank):
    heat, curves = new_figure().subplots(2)
    draw_matrix(heat, blank)
    assert (heat.images[0].get_array().mask.sum(), len(heat.texts)) == (10, 15)
    draw_task_curves(curves, blank)
    assert [sum(line.get_ydata() >= 0) for line in curves.lines] == [5, 4, 3, 2, 1, 5]


def test_the_headline_and_the_derived_metrics_do_not_read_them(runs, blank):
    assert headline_curve(blank) == headline_curve(with_future(runs[0], 0.0))
    del blank["quantities"], blank["metrics"]["average_incremental_accuracy"]
    for stage in blank["curves"]["stage"]:
        del stage["average_incremental_accuracy"]
    assert up_to_date(blank)["metrics"] == pytest.approx(runs[0]["metrics"])


def test_wandb_gets_no_number_for_them(blank):
    assert [row[1:] for row in tables_and_charts(blank)["accuracy_matrix"].data] == blank["accuracy_matrix"]
    view = WandbView("offline", WandbSettings(), quiet=True)
    view.start(blank, Path.cwd())
    view.point("task_accuracy", {"task_1": 0.5, "task_2": None, "step": 1})
    view.finish(blank, Path.cwd())
    logged = read_offline_run(Path.cwd())
    assert "task_accuracy/task_1" in logged["history"][0]
    assert "task_accuracy/task_2" not in logged["history"][0]
    assert logged["summary"]["final_accuracy"] == blank["metrics"]["final_accuracy"]


def test_a_comparison_is_the_same_over_zeros_nulls_and_both(runs, cli):
    exports = {}
    empty_cells = {}
    for name, by_seed in {"zeros": (0.0, 0.0), "nulls": (None, None), "both": (0.0, None)}.items():
        for record in runs:
            Path(name, record["id"]).mkdir(parents=True)
            stored = with_future(record, by_seed[record["seed"]])
            Path(name, record["id"], "results.json").write_text(json.dumps(stored))
        status, out, _ = cli("compare", name, "--csv", "all.csv", "--latex", "all.tex", "--html", "all.html")
        assert status == 0
        exports[name] = out, Path("all.csv").read_text(), Path("all.tex").read_text()
        page = Path("all.html").read_text()
        assert not re.search(r">(nan|None)<", page)
        empty_cells[name] = page.count('<td class="empty"></td>')
    assert exports["zeros"] == exports["nulls"] == exports["both"]
    counts = {row["strategy"]: row["intransigence_n"] for row in csv.DictReader(exports["both"][1].splitlines())}
    assert counts == {"replay": "2", "cumulative": "2", "joint": "0"}
    assert empty_cells == {"zeros": 20, "nulls": 40, "both": 40}
