"""Groups that are too small to judge, and the name of the positive class."""

import json
from pathlib import Path

import fairlearn.metrics as fairlearn
import numpy as np
import pytest
from helpers import quick_run

from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError
from cl_bench.metrics import Fairness
from cl_bench.results.console import summary
from cl_bench.results.figures import draw_gaps, draw_groups, new_figure
from cl_bench.results.older import up_to_date
from cl_bench.scenarios import ClassSplit, Permuted
from cl_bench.strategies import Naive

# By group: its negative and its positive test rows. The inputs of `tiny`, and of `skewed`'s positives, mislead.
SIZES = {"a": (100, 100), "b": (100, 100), "skewed": (100, 2), "tiny": (1, 1)}


@pytest.fixture(scope="module")
def rows():
    group = np.repeat(list(SIZES), [sum(sizes) for sizes in SIZES.values()])
    y = np.concatenate([np.repeat([0, 1], sizes) for sizes in SIZES.values()])
    misleads = (group == "tiny") | ((group == "skewed") & (y == 1))
    noise = np.random.default_rng(0).normal(size=len(y)) * ~misleads
    x = (2 * y - 1) * np.where(misleads, -3, 1.5) + noise
    return {"x": x[:, None].repeat(2, axis=1), "y": y, "group": group}


def fair_run(rows, **options):
    data = from_arrays({f"{name}_{split}": values for name, values in rows.items() for split in ("train", "test")})
    return quick_run(Permuted(data, tasks=2), Naive(), train={"steps": 50}, metrics=[Fairness(**options)])


def test_each_rate_is_judged_by_its_own_denominator(rows):
    result = fair_run(rows)
    predicted = np.asarray(result.predict(rows["x"]))
    groups, metrics = result.record["groups"], result.metrics
    assert groups["tiny"]["accuracy"][-1] == groups["skewed"]["true_positive_rate"][-1] == 0
    accuracies = [groups[name]["accuracy"][-1] for name in ("a", "b", "skewed")]
    assert (metrics["worst_group_accuracy"], metrics["group_accuracy_gap"]) == (min(accuracies), np.ptp(accuracies))
    for name, kept in [("equal_opportunity", ["a", "b"]), ("demographic_parity", ["a", "b", "skewed"])]:
        chosen = np.isin(rows["group"], kept)
        difference = getattr(fairlearn, f"{name}_difference")
        theirs = difference(rows["y"][chosen], predicted[chosen], sensitive_features=rows["group"][chosen])
        assert metrics[f"{name}_gap"] == pytest.approx(theirs)
    left_out = result.record["small_groups"]["left_out"]
    assert (left_out["tiny"]["accuracy"], left_out["tiny"]["forgetting"]) == (2, 2)
    assert left_out["skewed"]["true_positive_rate"] == 2
    assert "false_positive_rate" not in left_out["skewed"]


def test_the_minimum_is_an_option_and_a_row_that_two_tasks_show_counts_once(rows):
    assert fair_run(rows, min_samples=2).metrics["worst_group_accuracy"] == 0
    assert fair_run(rows, min_samples=3).metrics["worst_group_accuracy"] > 0.8
    with pytest.raises(ConfigError, match="min_samples=0"):
        Fairness(0)


def test_an_older_record_is_judged_by_the_same_minimum(rows):
    older = fair_run(rows, min_samples=1).record
    older = {key: value for key, value in older.items() if key not in ("quantities", "measured_by", "small_groups")}
    for group in older["groups"].values():
        del group["rows"]
    assert up_to_date(older)["metrics"] == fair_run(rows).metrics != older["metrics"]


def test_every_view_marks_the_small_groups_and_names_the_positive_class(rows, cli):
    result = fair_run(rows)
    record = result.record | {"positive_class": "approved"}
    (result.folder / "results.json").write_text(json.dumps(record))
    bars, gaps = new_figure().subplots(2)
    draw_groups(bars, record)
    draw_gaps(gaps, record)
    assert [label.get_text() for label in bars.get_xticklabels()] == ["a", "b", "skewed", "tiny*"]
    compared = cli("compare", "outputs", "--html", "page.html")[1]
    page = Path("page.html").read_text().replace("&#39;", "'")
    assert '<td class="empty">*0.0</td>' in page
    for text in (summary(record), gaps.get_title("left"), compared, page):
        assert "The positive class is 'approved'" in text
        assert " 10 samples" in text
    assert "skewed (TPR" in " ".join(summary(record).split())


def test_a_split_with_only_small_classes_has_no_worst_group_and_says_why():
    y = np.arange(90) % 30
    data = from_arrays({"x_train": np.eye(30)[y], "y_train": y, "x_test": np.eye(30)[y], "y_test": y})
    result = quick_run(ClassSplit(data, 2), Naive(), train={"steps": 2}, figures=True)
    assert result.metrics["worst_group_accuracy"] is result.metrics["worst_group_forgetting"] is None
    printed = " ".join(summary(result.record).split())
    assert "metrics.fairness.min_samples" in printed
    assert "and 10 more" in printed
    assert (result.folder / "groups.png").exists()
