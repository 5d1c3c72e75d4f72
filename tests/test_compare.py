import csv
import json
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import quick_run, read_offline_run
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cl_bench.results.comparison.statistics import holm, paired_p_value, summarise
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Cumulative, Joint, Naive, Replay

SAMPLES = st.lists(st.integers(-1000, 1000).map(lambda n: n / 1000), min_size=2, max_size=12, unique=True)


@given(SAMPLES)
def test_intervals_and_tests_equal_scipys(values):
    test = stats.ttest_1samp(values, 0)
    assert summarise(values)["std"] == pytest.approx(np.std(values, ddof=1))
    assert summarise(values)["ci95"] == pytest.approx(list(test.confidence_interval()))
    assert paired_p_value(values) == pytest.approx(test.pvalue)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


@pytest.fixture(scope="module")
def real_runs(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    options = {"output_dir": folder, "train": {"batch_size": 32}}
    scenario = ClassSplit(digits, setting="class")
    results = {
        m.name: [quick_run(scenario, m(), seed=s, **options).record for s in range(3)]
        for m in (Naive, Replay, Joint, Cumulative)
    }
    return folder, results


@pytest.fixture
def store(real_runs):
    """Saves a changed copy of a real record."""

    def save(name, config=None, **fields):
        record = {**real_runs[1]["replay"][0], **fields}
        record["config"] = {**record["config"], **(config or {})}
        Path("runs", name).mkdir(parents=True)
        Path("runs", name, "results.json").write_text(json.dumps(record))

    return save


def rows_of(cli, *arguments):
    status, out, error = cli("compare", *arguments, "--json")
    assert status == 0, error
    return json.loads(out), error


def test_the_numbers(cli, real_runs):
    folder, results = real_runs
    rows = {row["strategy"]: row for row in rows_of(cli, folder)[0]}
    scores = {name: np.array([run["metrics"]["final_accuracy"] for run in runs]) for name, runs in results.items()}
    replay = rows["replay"]
    assert (replay["scenario"], replay["setting"], replay["dataset"], replay["n"]) == ("split", "class", "mnist_5k", 3)
    assert replay["metrics"]["final_accuracy"]["mean"] == pytest.approx(scores["replay"].mean())
    assert replay["versus_baseline"]["p"] == pytest.approx(stats.ttest_rel(scores["replay"], scores["naive"]).pvalue)
    assert replay["versus_baseline"]["p_holm"] >= replay["versus_baseline"]["p"]
    assert replay["gap_closed"] == pytest.approx(
        (scores["replay"] - scores["naive"]).mean() / (scores["joint"] - scores["naive"]).mean()
    )
    last = {name: np.mean([run["accuracy_matrix"][-1][-1] for run in runs]) for name, runs in results.items()}
    assert replay["metrics"]["intransigence"]["mean"] == pytest.approx(last["cumulative"] - last["replay"])
    assert rows["joint"]["metrics"]["forgetting"]["mean"] is rows["naive"]["versus_baseline"] is None
    against_joint = {row["strategy"]: row["versus_baseline"] for row in rows_of(cli, folder, "--baseline", "joint")[0]}
    assert against_joint["naive"]["difference"]["mean"] == pytest.approx((scores["naive"] - scores["joint"]).mean())


def test_the_terminal_table_has_the_headline_columns(cli, real_runs):
    headings, _, best = cli("compare", real_runs[0])[1].splitlines()[1:4]
    assert headings.split()[:5] == ["method", "seeds", "final", "accuracy", "%"]
    assert headings.split()[-3:] == ["seconds", "memory", "MB"]
    scores = max(([100 * run["metrics"]["final_accuracy"] for run in runs] for runs in real_runs[1].values()), key=sum)
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in best


def test_different_configs_or_data_are_never_pooled_and_repeats_count_once(cli, store):
    store("a")
    store("b", seed=1, config={"seed": 1, "output_dir": "elsewhere"})
    store("again", seed=1, started="2999", metrics={"average_accuracy": 1.0})
    store("faster", config={"optimizer": {"lr": 0.5}})
    store("other data", environment={"data_fingerprint": "0123456789"})
    rows, notes = rows_of(cli, "runs", "runs/a")
    assert sorted((row["n"], row["differs"]["optimizer.lr"]) for row in rows) == [(1, 0.001), (1, 0.5), (2, 0.001)]
    assert "01234567" in [row["differs"]["data"] for row in rows]
    assert max(row["metrics"]["average_accuracy"]["mean"] for row in rows) < 1
    assert notes.count("counted once") == 1


def test_failed_and_unreadable_runs_are_named_and_left_out(cli, store):
    store("good")
    store("diverged", seed=1, status="failed", error="The loss became nan")
    store("future", format=99)
    store("odd", metrics={"average_accuracy": "high"})
    store("cut")
    Path("runs/cut/results.json").write_text('{"format": 1, "sta')
    [row], notes = rows_of(cli, "runs")
    assert row["n"] == 1
    assert all(word in notes for word in ("diverged (The loss became nan)", "future", "odd", "cut"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "not a folder"),
        (["runs", "--baseline", "ewc"], "Choose from: replay"),
        (["runs", "--metric", "x"], "no run has"),
        (["runs", "--csv", "no/such.csv"], "cannot write"),
    ],
)
def test_bad_arguments(cli, store, arguments, message):
    store("a")
    status, _, error = cli("compare", *arguments)
    assert status == 1
    assert message.lower() in error.lower()


def test_names_stay_text(cli, store):
    name = "=1+1</td><script>alert(1)</script> 50% & $x_y$ \\input{z}"
    store("a", strategy=name, groups={name: {"accuracy": [0.5]}})
    assert cli("compare", "runs", "--csv", "t.csv", "--latex", "t.tex", "--html", "t.html")[0] == 0
    assert next(csv.DictReader(Path("t.csv").read_text().splitlines()))["strategy"] == f"'{name}"
    assert r"50\% \& \$x\_y\$ \textbackslash{}input\{z\}" in Path("t.tex").read_text()

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed(Path("t.html").read_text())
    assert [tag for tag, _ in tags].count("script") == 1
    assert texts.count(name) >= 4
    assert [value for _, attributes in tags for key, value in attributes.items() if key in ("src", "href")] == [
        "data:,"
    ]


def test_wandb_gets_the_same_comparison(cli, store, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    store("a")
    [row], notes = rows_of(cli, "runs", "--wandb", "tables")
    logged = read_offline_run("runs")
    table = json.loads((logged["files"] / logged["summary"]["comparison.path"]).read_text())
    assert (
        table["data"][0][table["columns"].index("average_accuracy_mean")] == row["metrics"]["average_accuracy"]["mean"]
    )
    assert logged["run"]["project"] == "tables"
    assert "wandb sync" in notes


def test_a_thousand_runs_take_under_five_seconds(cli, store):
    for number in range(1000):
        store(str(number), seed=number % 10, config={"optimizer": {"lr": number // 10}})
    started = time.process_time()
    assert len(rows_of(cli, "runs", "--html", "t.html", "--csv", "t.csv")[0]) == 100
    assert time.process_time() - started < 5


def test_seeds_that_change_nothing_are_no_evidence():
    assert paired_p_value([0.25] * 5) is None
    assert paired_p_value([0.0] * 5) == 1


def test_a_file_in_the_way_of_an_export_is_named(cli, real_runs):
    Path("taken").touch()
    status, _, error = cli("compare", real_runs[0], "--csv", "taken/table.csv")
    assert (status, "Cannot write taken/table.csv" in error) == (1, True)


def test_repeats_that_disagree_are_pointed_out_and_the_latest_can_be_chosen(cli, store):
    store("before", started="2020-01-01", metrics={"average_accuracy": 0.8})
    store("after", started="2020-01-02", metrics={"average_accuracy": 0.6})
    for flags, expected in [([], 0.8), (["--latest"], 0.6)]:
        [row], error = rows_of(cli, "runs", *flags)
        assert (row["metrics"]["average_accuracy"]["mean"], "WITH OTHER RESULTS" in error) == (expected, True)
