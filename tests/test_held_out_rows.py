"""`train.validation` and the cap on test rows, as a scenario builds them."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import numbered, row_numbers
from hypothesis import given
from hypothesis import strategies as st

from cl_bench.data import table
from cl_bench.errors import ConfigError
from cl_bench.scenarios import Blurry, ClassSplit, Given, Permuted, Rotated


def rows_of(tasks):
    return {row for task in tasks for row in row_numbers(task.load().x)}


@given(
    st.sampled_from([ClassSplit, Blurry, Permuted]),
    st.sampled_from([0, 0.2]),
    st.sampled_from([None, 50, 100]),
    st.integers(0, 99),
)
def test_a_share_of_each_task_is_held_out_and_never_trained_on(kind, reported_share, cap, seed):
    scenario = kind(numbered([100] * 6), tasks=3, setting="class", validation=reported_share, samples_per_task=cap)
    plain = scenario.build(seed)
    sequence = scenario.build(seed, validation=0.2)
    assert not rows_of(sequence.validation) & rows_of(sequence.train)
    assert rows_of(sequence.validation) | rows_of(sequence.train) == rows_of(plain.train)
    assert [len(task) for task in sequence.train] == [round(0.8 * len(task)) for task in plain.train]
    assert [task.rows.tolist() for task in sequence.test] == [task.rows.tolist() for task in plain.test]
    assert (plain.validation, sequence.evaluated_on) == (None, plain.evaluated_on)


def test_held_out_rows_are_stratified_and_get_their_tasks_transform(digits):
    assert ClassSplit(digits, samples_per_task=50).build(validation=0.2).validation[0].y.bincount().tolist() == [5, 5]
    held_out = Rotated(digits).build(validation=0.1).validation[1]
    assert torch.equal(held_out.load().x, digits.train.x[held_out.rows].rot90(1, (2, 3)))


def test_a_blurry_stream_keeps_its_order_and_is_validated_by_class():
    scenario = Blurry(numbered([100] * 5))
    sequence = scenario.build(validation=0.2)
    held_out = rows_of(sequence.validation)
    for stage, whole in zip(sequence.train, scenario.build().train, strict=True):
        assert stage.rows.tolist() == [row for row in whole.rows.tolist() if row not in held_out]
    assert [task.label.unique().tolist() for task in sequence.validation] == [[0], [1], [2], [3], [4]]


def test_a_window_of_time_holds_out_its_latest_rows():
    pd.DataFrame({"day": range(100)[::-1], "v": range(100), "y": [0, 1] * 50}).to_csv("t.csv", index=False)
    sequence = Given(table("t.csv", "y", time="day", windows=2)).build(validation=0.25)
    assert [task.rows.tolist() for task in sequence.validation] == [list(range(30, 40)), list(range(70, 80))]


@pytest.mark.parametrize("reported_share", [0, 0.2])
def test_a_tables_held_out_rows_are_encoded_but_not_learned_from(reported_share):
    def build(frame):
        frame.to_csv("t.csv", index=False)
        return Given(table("t.csv", "y", windows=2), validation=reported_share).build(validation=0.25)

    values = np.arange(100.0)
    frame = pd.DataFrame({"v": values, "late": values * (values >= 50), "kind": ["a", "b"] * 50, "y": [0, 1] * 50})
    before = build(frame)
    held_out = before.validation[0].rows.numpy()
    expected = (held_out - before.encoding["v"]["mean"]) / before.encoding["v"]["std"]
    assert np.allclose(before.validation[0].load().x[:, 0], expected)

    frame.loc[held_out, ["v", "late", "kind"]] = [1000, 1000, "new"]
    after = build(frame)
    assert after.encoding == before.encoding
    # The column's scale comes from the second task, which the first must not see.
    assert not after.validation[0].load().x[:, 1].any()


@pytest.mark.parametrize(("share", "message"), [(0.01, "no validation samples"), (0.99, "no training samples")])
def test_a_task_left_without_rows_names_the_key(share, message):
    with pytest.raises(ConfigError, match=rf"{message}.*train\.validation"):
        ClassSplit(numbered([5] * 4), 2).build(validation=share)


@pytest.mark.parametrize("reported_share", [0, 0.2])
def test_the_test_cap_is_stratified_and_spares_the_training_data(digits, reported_share):
    capped = ClassSplit(digits, test_samples_per_task=30, validation=reported_share).build()
    whole = ClassSplit(digits, validation=reported_share).build()
    assert capped.test[0].label.bincount().tolist() == [15, 15]
    assert set(capped.test[0].rows.tolist()) < set(whole.test[0].rows.tolist())
    assert torch.equal(capped.train[0].rows, whole.train[0].rows)


def test_the_test_cap_is_the_same_for_every_seed(digits):
    scenario = Rotated(digits, test_samples_per_task=30)
    assert torch.equal(scenario.build(1).test[1].rows, scenario.build(2).test[1].rows)
