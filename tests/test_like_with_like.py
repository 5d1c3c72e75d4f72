"""What `compare` ranks together, pools, and takes as a baseline."""

import copy
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, quick_run

from cl_bench import run_online
from cl_bench.metrics import Accuracy, Fairness, Forgetting
from cl_bench.online.learners import Hedge
from cl_bench.online.streams import Experts
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Naive, Replay

QUIET = {"figures": False, "quiet": True, "output_dir": "runs"}


@pytest.fixture(scope="module")
def originals(digits, tmp_path_factory):
    options = {"train": {"steps": 30}, "output_dir": tmp_path_factory.mktemp("runs")}
    scenario = ClassSplit(digits, [8, 2], setting="class")
    return {method.name: quick_run(scenario, method(), **options).record for method in (Naive, Replay)}


@pytest.fixture
def store(originals):
    """Saves a copy of a real record, with the values at some dotted paths replaced."""

    def save(method, changes=None, without=(), **fields):
        record = copy.deepcopy(originals[method]) | fields
        for path, value in (changes or {}).items():
            *parents, last = path.split(".")
            node = record
            for parent in parents:
                node = node[parent]
            node[last] = value
        record = {key: value for key, value in record.items() if key not in without}
        Path("runs").mkdir(exist_ok=True)
        Path(tempfile.mkdtemp(dir="runs"), "results.json").write_text(json.dumps(record))

    return save


@pytest.fixture
def compare(cli):
    def call(*flags):
        status, out, error = cli("compare", "runs", "--json", "--html", "page.html", *flags)
        assert status == 0, error
        return json.loads(out)

    return call


def baselines(rows):
    return {row["label"]: row["versus_baseline"] and row["versus_baseline"]["baseline"] for row in rows}


def test_old_and_new_records_compare_together_on_the_final_accuracy(store, compare, originals):
    new = originals["naive"]
    added = ("final_accuracy", "average_incremental_accuracy")
    metrics = {name: value for name, value in new["metrics"].items() if name not in added}
    stages = [{name: stage[name] for name in stage if name not in added} for stage in new["curves"]["stage"]]
    store("naive", {"curves.stage": stages}, ["quantities", "measured_by", "small_groups"], seed=1, metrics=metrics)
    store("naive")
    [row] = compare()
    assert row["ranked_by"] == "final_accuracy"
    for name in (*added, "worst_group_accuracy"):
        assert [row["metrics"][name][key] for key in ("mean", "std", "n")] == [new["metrics"][name], 0, 2]


def test_the_class_setting_is_ranked_by_the_share_of_samples(store, compare):
    store("naive", {"metrics.final_accuracy": 0.2, "metrics.average_accuracy": 0.5})
    store("replay", {"metrics.final_accuracy": 0.6, "metrics.average_accuracy": 0.4})
    first, _ = compare()
    assert (first["strategy"], first["versus_baseline"]["difference"]["mean"]) == ("replay", pytest.approx(0.4))
    assert compare("--metric", "average_accuracy")[0]["strategy"] == "naive"


def test_each_protocol_has_a_table_and_no_baseline_in_another(store, compare):
    store("naive")
    store("replay", {"config.scenario.tasks": [5, 5]})
    rows = compare()
    assert [row["table"].rpartition(" ")[2] for row in rows] == ["scenario.tasks=[5,5]", "scenario.tasks=[8,2]"]
    assert baselines(rows) == {"replay": None, "naive": None}


def test_sums_over_other_numbers_of_rounds_are_not_ranked_together(compare):
    for rounds, delay in [(100, 0), (100, 50), (60, 0)]:
        run_online(Experts(), Hedge(), rounds=rounds, delay=delay, repeats=2, **QUIET)
    titles = [row["table"] for row in compare()]
    assert titles == ["experts, delay=0 rounds=100", "experts, delay=0 rounds=60", "experts, delay=50 rounds=100"]


def test_a_number_without_a_direction_is_not_ranked(cli):
    run_online(Experts(), Hedge(), rounds=20, repeats=2, **QUIET)
    status, _, error = cli("compare", "runs", "--metric", "path_length")
    assert (status, "--better" in error) == (1, True)


def test_a_table_is_titled_by_the_path_where_that_tells(store, compare):
    for seed, (path, digest) in enumerate([("a.csv", "a"), ("moved.csv", "a"), ("b.csv", "b"), ("b.csv", "c")]):
        store("naive", {"config.dataset": {"path": path}, "environment.data_fingerprint": digest * 32}, seed=seed)
    assert {row["table"].rpartition(", ")[2]: row["n"] for row in compare()} == {
        "dataset.path=a.csv": 2,
        "(data: bbbbbbbb) dataset.path=b.csv": 1,
        "(data: cccccccc) dataset.path=b.csv": 1,
    }


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("environment.given_weights", "{}", "(starting weights: {})"),
        ("environment.code_fingerprints", {"strategy.replay": "{}"}, "(code of strategy.replay: {})"),
        ("config.model._state_", "{}", "model._state_={}"),
    ],
)
def test_labels_say_in_short_that_weights_or_code_differ(store, compare, path, value, words):
    for digit in "01":
        store("replay", {path: json.loads(json.dumps(value).replace("{}", digit * 64))})
    assert [row["label"] for row in compare()] == [f"replay {words.format(digit * 8)}" for digit in "01"]


@pytest.mark.parametrize("loss", [{"metrics": {"final_accuracy": None}}, {"status": "failed", "diverged": True}])
def test_a_mean_over_only_the_lucky_seeds_does_not_win(store, compare, cli, loss):
    for seed in range(3):
        store("naive", {"metrics.final_accuracy": 0.2}, seed=seed)
        store("replay", seed=seed, **(loss if seed else {"metrics": {"final_accuracy": 0.9}}))
    naive, replay = compare()
    assert naive["strategy"] == "naive"
    assert [replay["metrics"]["final_accuracy"][key] for key in ("mean", "n", "of")] == [0.9, 1, 3]
    assert replay["versus_baseline"]["difference"]["mean"] is None
    assert "1 of 3" in cli("compare", "runs")[1]


def test_a_seed_that_was_only_stopped_costs_no_rank(store, compare):
    store("naive", {"metrics.final_accuracy": 0.2})
    store("replay", {"metrics.final_accuracy": 0.9})
    store("replay", seed=1, status="failed", diverged=False)
    assert compare()[0]["strategy"] == "replay"


def test_other_lists_of_metrics_are_one_row_with_each_metrics_own_n(digits, compare, cli):
    for seed, metrics in [(0, [Accuracy()]), (1, [Accuracy(), Forgetting()]), (0, [Fairness()])]:
        quick_run(ClassSplit(digits, 2), Naive(), train={"steps": 2}, metrics=metrics, seed=seed, output_dir="runs")
    [row] = compare()
    counts = [row["metrics"][name]["n"] for name in ("average_accuracy", "forgetting", "worst_group_accuracy")]
    assert counts == [2, 1, 1]
    _, out, error = cli("compare", "runs")
    assert out.count("(n=1)") == 2
    assert "OTHER RESULTS" not in error


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"config.metrics.fairness.min_samples": 50}, "min_samples=50"),
        ({"environment.code_fingerprints": {"metrics.fairness": "f" * 32}}, "(code: ffffffff)"),
    ],
)
def test_values_that_were_measured_otherwise_are_never_pooled(store, compare, change, words):
    store("naive", {"metrics.worst_group_accuracy": 0.25})
    store("naive", {"metrics.worst_group_accuracy": 0.75, **change}, seed=1)
    [row] = compare()
    means = {name: summary["mean"] for name, summary in row["metrics"].items() if "worst_group_accuracy" in name}
    assert means == {"worst_group_accuracy": 0.25, f"worst_group_accuracy [{words}]": 0.75}
    assert row["metrics"]["final_accuracy"]["n"] == 2
    assert [row["ranked_by"] for row in compare("--metric", "worst_group_accuracy")] == sorted(means)


@pytest.mark.parametrize(
    "change",
    [
        {"config.model.hidden": [8]},
        {"config.optimizer.lr": 0.5},
        {"config.train.steps": 99},
        {"config.train.steps": None, "config.train.epochs": 3},
        {"environment.given_weights": "0" * 32},
    ],
)
def test_a_baseline_that_was_trained_otherwise_is_none_unless_it_is_named(store, compare, cli, change):
    store("naive", change)
    store("replay")
    found = baselines(compare())
    assert set(found.values()) == {None}
    assert "No single baseline has the model, optimiser and budget of: replay" in cli("compare", "runs")[1]
    label = next(label for label in found if label.startswith("naive"))
    assert label in baselines(compare("--baseline", label)).values()


def test_evaluating_more_often_keeps_the_baseline(store, compare):
    store("naive")
    store("replay", {"config.train.eval_every": 5})
    assert baselines(compare())["replay train.eval_every=5"] == "naive"


def test_each_method_may_have_its_own_default(store, compare, cli):
    store("naive", {"config.train.outputs": "all"}, defaults=["train.outputs"])
    store("replay", {"config.train.outputs": "seen"}, defaults=["train.outputs"])
    assert baselines(compare()) == {"naive": None, "replay": "naive"}
    assert "By default, train.outputs=all for naive; train.outputs=seen for replay." in cli("compare", "runs")[1]
    store("replay", {"config.train.outputs": "seen", "config.strategy.replay.capacity": 7}, defaults=[])
    assert [base for label, base in baselines(compare()).items() if "capacity=7" in label] == [None]


def test_an_experiment_file_may_give_each_method_its_own_learning_rate(cli, compare):
    words = ["experiment=buzzega2020_split_mnist", *SMALL, "train.steps=2", "output_dir=runs"]
    for more in (["strategy=naive"], ["strategy=replay"], ["strategy=replay", "optimizer.lr=0.05"]):
        assert cli(*words, *more)[0] == 0
    rows = {row["differs"]["optimizer.lr"]: row for row in compare()}
    assert rows[0.1]["versus_baseline"]["baseline"].startswith("naive optimizer.lr=0.03")
    assert rows[0.05]["versus_baseline"] is None
    assert "differ from their baseline in optimizer.lr" in cli("compare", "runs")[1]
    means = [rows[lr]["metrics"]["final_accuracy"]["mean"] for lr in (0.03, 0.1)]
    assert rows[0.1]["versus_baseline"]["difference"]["mean"] == pytest.approx(np.diff(means)[0])
