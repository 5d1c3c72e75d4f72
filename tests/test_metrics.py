import fairlearn.metrics as fairlearn
import numpy as np
import pytest
from helpers import quick_run
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cl_bench import Metric, metrics
from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError
from cl_bench.scenarios import ClassSplit, Permuted, Rotated
from cl_bench.strategies import Joint, Naive

MATRIX = [[0.6, 0.9, 0.5], [0, 0.8, 0.85], [0, 0, 0.95]]


def test_the_reference_matrix():
    assert metrics.average_accuracy(MATRIX) == pytest.approx(2.3 / 3)
    assert metrics.forgetting(MATRIX) == pytest.approx(0.175)
    assert metrics.backward_transfer(MATRIX) == pytest.approx(-0.025)
    assert metrics.plasticity(MATRIX) == pytest.approx(2.35 / 3)
    assert metrics.stability(MATRIX) == pytest.approx(0.675)
    assert metrics.forward_transfer([[1, 1, 1], [0.6, 1, 1], [0.1, 0.9, 1]], [0.3, 0.5, 0.6]) == pytest.approx(0.2)
    assert metrics.average_accuracy([row[:2] for row in MATRIX]) == pytest.approx(0.85)


def test_accuracy_over_samples_on_the_reference_matrix():
    sizes = [600, 300, 100]
    assert metrics.final_accuracy(MATRIX, sizes) == pytest.approx(0.65)
    assert metrics.average_incremental_accuracy(MATRIX, sizes) == pytest.approx((0.6 + 780 / 900 + 0.65) / 3)
    assert metrics.final_accuracy([row[:2] for row in MATRIX], sizes) == pytest.approx(780 / 900)
    assert metrics.final_accuracy([[None, 0.5], [None, 1]], [3, 1]) == 0.625
    assert metrics.average_incremental_accuracy([[None, 0.5], [None, 1]], [3, 1]) is None
    with pytest.raises(ValueError, match="for each task"):
        metrics.final_accuracy(MATRIX, [600])


@given(st.integers(1, 6).flatmap(lambda n: arrays(float, (n, n), elements=st.floats(0, 1))))
def test_tasks_of_one_size_make_the_two_accuracies_one(matrix):
    assert metrics.final_accuracy(matrix, [7] * len(matrix)) == pytest.approx(metrics.average_accuracy(matrix))


@pytest.mark.parametrize("matrix", [[[0.9]], [[None, 0.9], [None, 0.9]]])
def test_what_is_undefined_is_none(matrix):
    assert metrics.average_accuracy(matrix) == 0.9
    assert metrics.forgetting(matrix) is metrics.backward_transfer(matrix) is None
    assert metrics.forward_transfer(matrix, [0.5, 0.5]) is None


@given(st.integers(2, 6).flatmap(lambda n: arrays(float, (n, n), elements=st.floats(0, 1))))
def test_forgetting_bounds_backward_transfer_and_ignores_the_future(matrix):
    assert metrics.forgetting(matrix) >= -metrics.backward_transfer(matrix) - 1e-12
    assert metrics.forgetting(matrix) == metrics.forgetting(np.triu(matrix))


@given(st.integers(0, 10**6))
def test_parity_gaps_equal_fairlearns(seed):
    rng = np.random.default_rng(seed)
    targets, predictions, groups = rng.integers(2, size=300), rng.integers(2, size=300), rng.integers(3, size=300)
    ours = metrics.parity_gaps(metrics.group_counts(targets, predictions, groups, 3))
    for name in ("equal_opportunity", "equalized_odds", "demographic_parity"):
        theirs = getattr(fairlearn, f"{name}_difference")(targets, predictions, sensitive_features=groups)
        assert ours[f"{name}_gap"] == pytest.approx(theirs)


def test_classes_are_the_groups_of_a_split(digits):
    record = quick_run(ClassSplit(digits, class_order=[9, 8, 7, 6, 5, 4, 3, 2, 1, 0]), Naive()).record
    groups = record["groups"]
    assert (groups["9"]["count"], groups["0"]["accuracy"][:4], groups["0"]["forgetting"]) == (100, [None] * 4, None)
    assert np.mean([groups["9"]["accuracy"], groups["8"]["accuracy"]], axis=0) == pytest.approx(
        record["accuracy_matrix"][0]
    )
    assert groups["9"]["forgetting"] == pytest.approx(max(groups["9"]["accuracy"][:-1]) - groups["9"]["accuracy"][-1])
    finals = [group["accuracy"][-1] for group in groups.values()]
    assert record["metrics"]["worst_group_accuracy"] == min(finals)
    assert record["metrics"]["group_accuracy_gap"] == pytest.approx(max(finals) - min(finals))


def test_domains_are_the_groups_of_a_rotation(digits):
    record = quick_run(Rotated(digits), Naive()).record
    assert record["groups"]["90°"]["accuracy"][1:] == record["accuracy_matrix"][1][1:]
    assert np.mean([record["groups"][name]["forgetting"] for name in ("0°", "90°")]) == pytest.approx(
        record["metrics"]["forgetting"]
    )


def test_a_group_without_test_samples_is_undefined_and_binary_labels_add_the_gaps():
    x, y = np.random.default_rng(0).normal(size=(90, 3)), np.arange(90) % 2
    group = np.repeat(["c", "a", "b"], 30)
    data = from_arrays(
        {"x_train": x, "y_train": y, "group_train": group, "x_test": x[30:], "y_test": y[30:], "group_test": group[30:]}
    )
    record = quick_run(Permuted(data, tasks=2), Naive()).record
    assert (record["groups"]["c"]["count"], record["groups"]["c"]["accuracy"]) == (0, [None, None])
    assert record["metrics"]["worst_group_accuracy"] == min(record["groups"][name]["accuracy"][-1] for name in "ab")
    rates = [record["groups"][name]["true_positive_rate"][-1] for name in "ab"]
    assert record["metrics"]["equal_opportunity_gap"] == pytest.approx(abs(rates[0] - rates[1]))


def test_forward_transfer_is_undefined_in_the_class_setting(digits):
    record = quick_run(ClassSplit(digits, setting="class"), Naive()).record
    assert record["metrics"]["forward_transfer"] is None
    assert not np.tril(record["accuracy_matrix"], -1).any()


def test_joint_defines_only_the_last_column(digits):
    record = quick_run(ClassSplit(digits), Joint()).record
    assert [[value is not None for value in row] for row in record["accuracy_matrix"]] == [[False] * 4 + [True]] * 5
    assert record["metrics"]["forgetting"] is record["groups"]["0"]["forgetting"] is None


def test_continual_evaluation(digits):
    record = quick_run(ClassSplit(digits, tasks=2), Naive(), train={"steps": 10, "eval_every": 4}).record
    points = record["evaluations"]
    assert [(point["step"], len(point["accuracies"])) for point in points] == [
        (4, 1),
        (8, 1),
        (10, 1),
        (14, 2),
        (18, 2),
        (20, 2),
    ]
    assert record["metrics"]["min_accuracy"] == min(point["accuracies"][0] for point in points[3:])
    assert record["metrics"]["anytime_accuracy"] == pytest.approx(np.mean([np.mean(p["accuracies"]) for p in points]))


def test_a_metric_plugin_gets_its_measurements_back(digits):
    class Zeros(Metric):
        def measure(self, stage):
            return (stage.targets[0] == 0).sum() + stage.index

        def summarise(self, history, measurements):
            return {"zeros": np.sum(measurements)}

    assert quick_run(ClassSplit(digits, tasks=2), Naive(), metrics=[Zeros()]).metrics == {"zeros": 201}


def test_a_summary_that_is_not_a_number_is_refused(digits):
    class Listing(Metric):
        def summarise(self, history, measurements):
            return {"both": [1, 2]}

    with pytest.raises(ConfigError, match=r"both=\[1, 2\], which is not a number"):
        quick_run(ClassSplit(digits, [2]), Naive(), metrics=[Listing()])
