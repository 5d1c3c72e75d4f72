"""Runs of many short tasks, which are not written after each one."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import quick_run, read_offline_run, records, same_state
from hypothesis import given
from hypothesis import strategies as st

from cl_bench import Metric, Strategy, load_run
from cl_bench.data import from_arrays
from cl_bench.errors import TerminatedError
from cl_bench.metrics import Accuracy, Fairness, History
from cl_bench.models import MLP
from cl_bench.scenarios import Permuted
from cl_bench.strategies import Replay
from cl_bench.strategies.step import Phase
from cl_bench.training import checkpoints, evaluation, saving

RNG = np.random.default_rng(0)
DATA = from_arrays({"x": RNG.normal(size=(60, 8)).astype("f"), "y": np.arange(60) % 2})


class Trip(Strategy):
    """Calls `act` after the first step of a task's last phase."""

    task = None
    act = None
    transient = ("task", "act")

    def after_update(self, model, step):
        if (step.task.index, step.index) == (Trip.task, 0) and step.phase != "early":
            Trip.act()


class TwoPhases(Strategy):
    def phases(self, model, task, data):
        yield Phase(data, name="early")
        yield Phase(data[:10], name="late")


def fail():
    raise RuntimeError("tripped")


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture(autouse=True)
def no_task_is_long(monkeypatch):
    """However busy the machine is."""
    monkeypatch.setattr(saving, "LONG_TASK_SECONDS", 1e9)


@pytest.fixture
def writes(monkeypatch):
    """The number of stages and the bytes of each checkpoint that is written, together with the record's."""
    written = []
    write = checkpoints.write_checkpoint

    def counting(path, state):
        write(path, state)
        size = path.stat().st_size + path.with_name("results.json").stat().st_size
        written.append((len(state["history"]["steps"]), size))

    monkeypatch.setattr(checkpoints, "write_checkpoint", counting)
    return written


def job(tasks=26, trip=None, act=None, phases=False, setting="domain", train=(), **options):
    Trip.task = trip
    Trip.act = act
    strategy = [Replay(20), Trip(), *[TwoPhases()] * phases]
    train = {"steps": 3, "batch_size": 16, "checkpoint_seconds": 1e6, **dict(train)}
    scenario = Permuted(DATA, tasks=tasks, setting=setting)
    return quick_run(scenario, strategy, MLP([8], dropout=0.1), train=train, **{"resume": True, **options})


def assert_same(resumed, unbroken):
    assert same_state(resumed.learner.state_dict(), unbroken.learner.state_dict())
    for section in ("accuracy_matrix", "groups", "evaluations", "tasks"):
        assert resumed.record[section] == unbroken.record[section]
    assert resumed.record["curves"]["train"] == unbroken.record["curves"]["train"]
    forgetting = [[stage["forgetting"] for stage in one.record["curves"]["stage"]] for one in (resumed, unbroken)]
    assert forgetting[0] == forgetting[1]


def test_the_writes_grow_no_faster_than_the_matrix(writes):
    job(45)
    assert [stages for stages, _ in writes] == [*range(1, 21), 40, 45]
    small = sum(size for _, size in writes)
    writes.clear()
    job(90)
    assert [stages for stages, _ in writes][20:] == [40, 80, 90]
    assert sum(size for _, size in writes) < 4 * small


@pytest.mark.parametrize("limit", ["LONG_TASK_SECONDS", "_MOST_HELD_BYTES", "checkpoint_seconds"])
def test_a_long_task_a_large_model_or_the_time_limit_is_written_at_once(writes, monkeypatch, limit):
    if limit == "checkpoint_seconds":
        job(24, train={limit: 0, "steps": 1})
    else:
        monkeypatch.setattr(saving, limit, 0)
        job(24)
    assert [stages for stages, _ in writes] == list(range(1, 25))


@pytest.mark.parametrize("phases", [False, True])
@pytest.mark.parametrize(("act", "error"), [(fail, RuntimeError), (terminate, TerminatedError)])
def test_an_error_or_a_signal_loses_no_task(act, error, phases):
    options = {"phases": phases, "train": {"eval_every": 2}}
    with pytest.raises(error):
        job(trip=23, act=act, **options)
    [folder] = Path("outputs").iterdir()
    stopped = load_run(folder)
    assert len(stopped.record["accuracy_matrix"][0]) == len(stopped.record["curves"]["stage"]) == 23
    assert torch.load(folder / "checkpoint.pt")["learner"]["stage"] == 22
    assert (folder / "checkpoint-phase-1.pt").exists() == phases
    assert_same(job(**options), job(output_dir="other", **options))


@pytest.mark.parametrize("setting", ["task", "domain", "class"])
def test_a_kill_repeats_the_tasks_since_the_last_write_and_ends_the_same(setting):
    # A kill leaves the folder as it is at that moment.
    unbroken = job(trip=24, act=lambda: shutil.copytree("outputs", "killed"), setting=setting)
    assert len(records("killed")[0]["accuracy_matrix"][0]) == 20
    resumed = job(output_dir="killed", setting=setting)
    assert len(resumed.record["resumed"]) == 1
    assert_same(resumed, unbroken)


def test_phases_do_not_bring_the_writes_back(writes):
    job(phases=True)
    assert [stages for stages, _ in writes if stages > 20] == [26]


def test_the_console_and_wandb_hear_of_each_stage_as_it_ends(capsys):
    printed = []
    result = job(trip=24, act=lambda: printed.append(capsys.readouterr().out), quiet=False, wandb={"mode": "offline"})
    assert all(f"task {stage}/26" in printed[0] for stage in range(1, 25))
    rows = read_offline_run(result.folder)["history"]

    def curve(name):
        return [row[name] for row in rows if name in row]

    group, measured = next(iter(result.record["groups"].items()))
    assert curve("task_accuracy/task_3") == result.record["accuracy_matrix"][2]
    assert curve(f"group_accuracy/{group}") == measured["accuracy"]
    assert curve("stage/average_accuracy") == [stage["average_accuracy"] for stage in result.record["curves"]["stage"]]


@pytest.mark.parametrize("setting", ["domain", "class"])
def test_small_test_sets_share_a_pass_and_score_the_same(setting, monkeypatch):
    passes = []
    predict = evaluation.Evaluator._predict
    monkeypatch.setattr(evaluation.Evaluator, "_predict", lambda *args: passes.append(args[1]) or predict(*args))
    shared = job(setting=setting, train={"eval_batch_size": 130})
    assert max(map(len, passes)) == 130 // shared.record["tasks"][0]["test_samples"] > 1
    monkeypatch.setattr(evaluation, "_MOST_TASKS_APART", 100)
    assert job(setting=setting, output_dir="other").record["accuracy_matrix"] == shared.record["accuracy_matrix"]


class Previous(Metric):
    def summarise(self, history, measurements):
        return {"previous": history.summaries[-1]["average_accuracy"] if history.summaries else None}


def test_a_metric_reads_the_earlier_summaries_also_after_a_resume():
    options = {"tasks": 4, "metrics": [Accuracy(), Previous()]}
    with pytest.raises(RuntimeError, match="tripped"):
        job(trip=2, act=fail, **options)
    stages = job(**options).record["curves"]["stage"]
    assert [stage["previous"] for stage in stages] == [None, *(stage["average_accuracy"] for stage in stages[:-1])]


def test_a_groups_forgetting_is_that_of_its_row_in_the_matrix():
    record = job(tasks=8, metrics=[Fairness()]).record
    rows = record["accuracy_matrix"][:-1]
    expected = [max(row[task:-1]) - row[-1] for task, row in enumerate(rows)]
    assert [group["forgetting"] for group in record["groups"].values()][:-1] == pytest.approx(expected)
    assert any(expected)


@given(st.lists(st.lists(st.none() | st.floats(0, 1), min_size=3, max_size=3), min_size=1, max_size=6))
def test_the_matrix_follows_the_history_and_a_copy_stays_behind(columns):
    history = History("task", [], False)
    copies = []
    for column in columns:
        history.accuracies.append(column)
        history.matrix.fill(7)  # A plugin's slip must not last.
        copies.append(history.copy())
    for stage, copy in enumerate(copies):
        np.testing.assert_array_equal(copy.matrix, np.array(columns[: stage + 1], dtype=float).T)
    np.testing.assert_array_equal(history.matrix, copies[-1].matrix)
