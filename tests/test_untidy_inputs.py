"""Values that other programs have spelt, typed or stored in their own way."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import quick_run
from torch import nn

from cl_bench.data import from_arrays, table
from cl_bench.errors import ConfigError, DataError
from cl_bench.models import MLP
from cl_bench.scenarios import ClassSplit
from cl_bench.scenarios.task_order import natural_order
from cl_bench.strategies import Naive


def trained_on(data, model=None):
    return quick_run(ClassSplit(data, 1, setting="class"), Naive(), model, train={"steps": 150})


def test_whole_numbers_that_were_partly_saved_as_floats_keep_one_name():
    rows = [(111, 0), (112, 1), ("111.0", "0.0"), ("112.0", "1.0")] * 10
    pd.DataFrame(rows, columns=["code", "y"]).to_csv("t.csv", index=False)
    data = table("t.csv", "y", categorical="code")
    assert data.classes == [0, 1]
    assert data.frames[0]["code"].cat.categories.tolist() == ["111", "112"]


def test_a_later_tasks_text_does_not_turn_earlier_numbers_into_categories():
    kids = ["0", "1", "2", "3"] * 20 + ["0", "5+", "5+", "5+"] * 10
    pd.DataFrame({"kids": kids, "month": np.arange(120) // 40, "y": np.arange(120) % 2}).to_csv("t.csv", index=False)
    with pytest.raises(DataError, match=r"only numbers in one task, and '5\+'.*dataset.categorical"):
        table("t.csv", "y", task="month")
    assert len(table("t.csv", "y", task="month", categorical="kids").frames[0]["kids"].cat.categories) == 5


@pytest.mark.parametrize(
    ("written", "given", "options"),
    [
        ([True, False], [1, 0], {}),
        (["1,5", "2,5"], [1.5, 2.5], {"decimal": "comma", "categorical": "x"}),
        (["2024-01-01 00:00:00", "2024-01-01 12:00:00"], pd.to_datetime(["2024-01-01 00:00", "2024-01-01 12:00"]), {}),
    ],
)
def test_predict_knows_a_category_by_its_value(written, given, options):
    pd.DataFrame({"x": written * 20, "y": ["a", "b"] * 20}).to_csv("t.csv", index=False, sep=";")
    result, frame = trained_on(table("t.csv", "y", **options)), pd.DataFrame({"x": given})
    for row in (0, 1):
        alone = frame[row : row + 1]
        assert result.predict(alone).tolist() == ["ab"[row]]
        assert result.predict_proba(alone) == pytest.approx(result.predict_proba(pd.DataFrame({"x": [written[row]]})))
    with pytest.raises(ConfigError, match="Pass a DataFrame"):
        result.predict(np.zeros((1, 2)))


def test_flat_features_in_bytes_of_0_and_1_are_not_dimmed():
    x = np.random.default_rng(0).integers(0, 2, (400, 8))
    dense = nn.Sequential(nn.Linear(8, 16), nn.ReLU())
    as_bytes, as_floats = (trained_on(from_arrays({"x": x.astype(kind), "y": x[:, 0]}), dense) for kind in "Bf")
    assert as_bytes.predict_proba(x.astype("B")) == pytest.approx(as_floats.predict_proba(x), abs=1e-5)
    assert torch.equal(as_floats.predict(pd.DataFrame(x)), as_floats.predict(x))


@pytest.mark.parametrize("names", [["FY98", "FY99", "FY00"], ["1123", "1223", "0124"]])
def test_short_years_that_may_wrap_round_have_no_plain_order(names):
    with pytest.raises(ConfigError, match="task_order"):
        natural_order(names)
    assert natural_order(["10", "01", "02"]) == [1, 2, 0]


@pytest.mark.parametrize("normalise", [lambda z: z.exp() / z.exp().sum(1, True), lambda z: z - z.logsumexp(1, True)])
def test_a_softmax_that_is_written_out_is_not_taken_for_features(digits, normalise):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(MLP([8]), nn.Linear(8, 10))

        def forward(self, x):
            return normalise(self.layers(x))

    with pytest.raises(ConfigError, match="ends in a softmax"):
        trained_on(digits, Net)
