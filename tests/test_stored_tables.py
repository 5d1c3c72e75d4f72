"""Runs on tables and arrays from before records had `classes`. The fixtures must never be regenerated."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT

from cl_bench import load_run
from cl_bench.data import from_arrays, table
from cl_bench.errors import DataError
from cl_bench.scenarios import ClassSplit, Given
from cl_bench.scenarios.format_1 import as_stored

KEPT = ROOT / "tests/fixtures/format_1_tables"

MADE_WITH_PANDAS_3 = pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 gives these rows other fingerprints")


def scenario_of(case, path=KEPT / "loans.csv"):
    if case == "months":
        return Given(table(path, "outcome", group="sex", task="month", ignore="grade"), validation=0.25)
    if case == "windows":
        return Given(table(path, "outcome", windows=3, test_share=0.3))
    if case == "classes":
        return ClassSplit(table(path, "grade"), 2, class_order=["Zebra", "ant", "cat", "Dog"], setting="class")
    frame = pd.read_csv(path)
    return Given(from_arrays({"x": frame[["score"]], "y": frame["outcome"], "task": frame["month"]}))


@MADE_WITH_PANDAS_3
@pytest.mark.parametrize("case", ["months", "windows", "classes", "arrays"])
def test_a_stored_run_gets_the_tasks_that_it_began_with(case):
    record = load_run(KEPT / case).record
    scenario = scenario_of(case)
    stored = as_stored(scenario, record)
    assert stored.dataset.fingerprint == record["environment"]["data_fingerprint"] != scenario.dataset.fingerprint
    sequence = stored.build()
    assert sequence.task_names == [task["name"] for task in record["tasks"]]
    with np.load(KEPT / "tasks.npz") as then:
        rows = torch.cat([torch.cat([task.load().x, task.tags], 1) for task in sequence.train + sequence.test])
        assert np.array_equal(rows.numpy(), then[case])


@MADE_WITH_PANDAS_3
def test_a_stored_run_predicts_the_files_own_labels():
    result, frame = load_run(KEPT / "classes"), pd.read_csv(KEPT / "loans.csv")
    test_rows = as_stored(scenario_of("classes"), result.record).dataset.frames[1].index - 2
    right = (result.predict(frame) == frame["grade"])[test_rows]
    by_task = [right[frame["grade"].isin(task["classes"])].mean() for task in result.record["tasks"]]
    assert by_task == [row[-1] for row in result.record["accuracy_matrix"]]
    assert right.mean() > 0.8


@pytest.mark.parametrize("case", ["months", "arrays"])
def test_a_changed_file_is_not_taken_for_the_stored_one(case):
    frame = pd.read_csv(KEPT / "loans.csv")
    frame.loc[5, "score"] += 1
    frame.to_csv("changed.csv", index=False)
    with pytest.raises(DataError, match="has changed"):
        as_stored(scenario_of(case, "changed.csv"), load_run(KEPT / case).record)
