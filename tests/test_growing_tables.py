"""A table's past does not depend on its future, and its future is not spoiled by its past."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import play, quick_run
from hypothesis import given
from hypothesis import strategies as st

from cl_bench.data import from_arrays, table
from cl_bench.models import MLP
from cl_bench.online.learners import Logistic
from cl_bench.online.streams import Table
from cl_bench.scenarios import ClassSplit, Given
from cl_bench.strategies import Joint, Replay


def load(frame, **options):
    frame.to_csv("t.csv", index=False)
    return table("t.csv", "y", **options)


def months(sizes, seed):
    """Columns that are blank or constant until some row, which may be a test row."""
    rng = np.random.default_rng(seed)
    rows = np.arange(sum(sizes))
    month = np.repeat(range(len(sizes)), sizes)
    columns = {
        "month": month,
        "drifts": rng.normal(10.0**month),
        "blank": np.where(rows < rng.integers(len(rows)), np.nan, rng.normal(size=len(rows)) * 10.0**month),
        "constant": np.where(rows < rng.integers(len(rows)), 7, rng.normal(size=len(rows))),
        "year": 2020 + month,
        "kind": np.array(["a", "b"])[rows % 2],
        "y": rows % 3,
    }
    columns["blank"][:12] = np.nan
    return pd.DataFrame(columns)


def same_tasks(short, long):
    pairs = [*zip(short.train, long.train, strict=False), *zip(short.test, long.test, strict=False)]
    return all(torch.equal(a.load().x, b.load().x) and torch.equal(a.y, b.y) for a, b in pairs)


@given(st.lists(st.integers(30, 60), min_size=2, max_size=4), st.integers(0, 999), st.sampled_from([0, 0.25]))
def test_another_month_changes_no_earlier_input(sizes, seed, validation):
    frame = months(sizes, seed)
    short, long = (
        Given(load(rows, task="month"), validation=validation).build(seed) for rows in (frame[: -sizes[-1]], frame)
    )
    assert same_tasks(short, long)


@pytest.mark.parametrize("share", [0.1, 0.2, 0.3])
@pytest.mark.parametrize("count", [1, 2, 6])
def test_another_window_changes_no_earlier_input(count, share):
    frame = months([30] * (count + 1), 0)
    # It begins in the last test row of the earlier windows.
    frame["late"] = np.where(frame.index < 30 * count - 1, np.nan, frame["drifts"])
    short, long = (Given(load(frame[: 30 * n], windows=n, test_share=share)).build() for n in (count, count + 1))
    assert same_tasks(short, long)


@pytest.mark.parametrize("validation", [0, 0.25])
def test_more_classes_or_another_task_of_arrays_change_no_earlier_input(validation):
    frame = months([33, 41, 37, 52], 0).assign(y=lambda frame: frame["month"])
    short, long = (
        ClassSplit(load(rows), tasks, validation=validation).build() for rows, tasks in [(frame[:74], 1), (frame, 2)]
    )
    assert same_tasks(short, long)
    arrays = {"x": frame["drifts"], "y": frame.index % 3, "task": frame["month"]}
    short, long = (
        Given(from_arrays({key: array[:rows] for key, array in arrays.items()}), validation=validation).build()
        for rows in (74, None)
    )
    assert same_tasks(short, long)


def test_another_month_changes_no_earlier_result():
    frame = months([200, 170, 230], 1)
    short, long = (
        quick_run(Given(load(rows, task="month")), Replay(50), train={"steps": 10}).record
        for rows in (frame[:370], frame)
    )
    assert [row[:2] for row in long["accuracy_matrix"][:2]] == short["accuracy_matrix"]
    assert long["curves"]["train"][:20] == short["curves"]["train"]


@pytest.mark.parametrize("first", [np.nan, 0, 1e9])
def test_a_column_that_is_blank_or_constant_at_first_is_standardised_later(first):
    income = np.random.default_rng(0).normal(50_000, 100, 1000)
    frame = pd.DataFrame({"income": np.r_[[first] * 500, income], "y": np.r_[[0, 1] * 250, income > 50_000]})
    scenario = Given(load(frame, windows=3))
    x = scenario.build().train[1].load().x[:, 0]
    assert (x.mean().item(), x.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-5)
    assert quick_run(scenario, Joint(), train={"steps": 100}).record["accuracy_matrix"][2][-1] > 0.9


def test_a_stray_value_does_not_set_a_constant_columns_scale():
    income = np.r_[1, np.zeros(499), np.random.default_rng(0).normal(50_000, 15_000, 1000)]
    scenario = Given(load(pd.DataFrame({"income": income, "y": income > 50_000}), windows=3))
    assert quick_run(scenario, Joint(), train={"steps": 300}).record["accuracy_matrix"][2][-1] > 0.9


def test_a_column_that_hardly_varies_at_first_does_not_drown_the_others():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=1500), np.r_[rng.normal(0, 0.01, 500), rng.normal(50_000, 15_000, 1000)]
    dataset = load(pd.DataFrame({"signal": signal, "noise": noise, "y": signal > 0}), windows=3)
    assert quick_run(Given(dataset), Joint(), train={"steps": 200}).metrics["average_accuracy"] > 0.9


def test_categories_that_come_with_later_classes_are_inputs():
    shop = np.arange(3000) % 450
    dataset = load(pd.DataFrame({"shop": [f"shop {n}" for n in shop], "y": shop % 4}))
    result = quick_run(ClassSplit(dataset, 2, setting="class"), Joint(), MLP([64]), train={"steps": 150})
    assert result.metrics["average_accuracy"] > 0.98


def test_online_no_round_depends_on_a_later_row():
    rng = np.random.default_rng(0)
    kind, size = np.r_[rng.integers(0, 20, 300), rng.integers(100, 300, 2000)], rng.normal(1e9, size=2300)
    frame = pd.DataFrame({"kind": [f"k{n}" for n in kind], "size": size, "y": (kind % 2) | (size > 1e9)})
    frame.loc[2000:2001, "size"] = [1e15, np.nan]

    def first_rounds(rows):
        rows.to_csv("t.csv", index=False)
        stream = Table("t.csv", "y")
        accuracy = play(stream, Logistic(0.3), rounds=300)["metrics"]["accuracy"]
        stream.setup(300, 1, None)
        context = stream.draw(np.arange(300)).context[:, 0]
        return accuracy, context[:, context.any(0)].tolist()

    assert first_rounds(frame[:300]) == first_rounds(frame)
    assert first_rounds(frame)[0] > 0.8


def test_arrays_changed_in_place_are_other_data():
    dataset = from_arrays({"x": np.zeros((10, 2)), "y": [0, 1] * 5})
    before = dataset.fingerprint
    dataset.train.x[0] = 1
    assert dataset.fingerprint != before
