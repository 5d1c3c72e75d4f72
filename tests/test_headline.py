"""The metric that leads each view, and the direction and unit that metrics declare."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, SMALL, quick_run, read_offline_run, records

from cl_bench import Metric, run_online
from cl_bench.diagnostics import Flips
from cl_bench.errors import ConfigError
from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Quantity
from cl_bench.online.adaptation import Adaptation
from cl_bench.online.detectors import Periodic
from cl_bench.online.learners import OGD, EpsilonGreedy, WindowRefit
from cl_bench.online.streams import CovariateShift, Quadratic, Recommender
from cl_bench.results.console import summary
from cl_bench.results.older import up_to_date
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Naive

TRAIN = {"steps": 30}
PLUGIN = """
from cl_bench.metrics import Metric, Quantity

class Silent(Metric):
    def summarise(self, history, measurements):
        return {"mse": 1 - history.matrix[: len(measurements), -1].mean()}

class Declaring(Silent):
    quantities = {"mse": Quantity("lower")}
"""


@pytest.fixture
def plugin():
    """The command line's words for a run with one of the plugins above."""
    Path("mine/metrics").mkdir(parents=True)
    Path("mine/squared_errors.py").write_text(PLUGIN)
    for name in ("silent", "declaring"):
        text = f"# @package metrics.{name}\n_target_: squared_errors.{name.title()}\n"
        Path(f"mine/metrics/{name}.yaml").write_text(text)
    small = [*SMALL, "scenario.tasks=1", "train.steps=10", "optimizer=sgd"]
    return lambda name: ["--config-dir", "mine", f"metrics=[accuracy,{name}]", *small]


def search(cli, *words):
    """The best learning rate that Optuna finds: of one that learns nothing, one that does, and one that diverges."""
    pytest.importorskip("optuna")
    tuner = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "scenario.validation=0.2"]
    status, out, error = cli("-m", *words, *tuner, "optimizer.lr=choice(1e-6,0.1,1e30)")
    assert "1 of 3 jobs failed" in error, (status, error)
    best = yaml.safe_load(max(Path("outputs").rglob("optimization_results.yaml")).read_text())
    return best["best_params"]["optimizer.lr"], out


def test_in_the_class_setting_the_share_of_test_samples_leads(digits, capsys, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    scenario = ClassSplit(digits, [8, 2], setting="class")
    result = quick_run(scenario, Naive(), train=TRAIN, metrics=[Cost(), Accuracy()], quiet=False)
    right = np.mean(np.asarray(result.predict(digits.test.x)) == digits.test.y)
    assert next(iter(result.metrics.items())) == ("final_accuracy", pytest.approx(right))
    assert result.metrics["average_accuracy"] == pytest.approx(
        np.mean([row[-1] for row in result.record["accuracy_matrix"]])
    )
    assert abs(result.metrics["average_accuracy"] - right) > 0.1
    first = result.record["accuracy_matrix"][0][0]
    assert result.metrics["average_incremental_accuracy"] == pytest.approx((first + right) / 2)
    assert f"{100 * right:.2f}% on the tasks so far" in capsys.readouterr().out
    assert read_offline_run(result.folder)["summary"]["final_accuracy"] == pytest.approx(right)


def test_in_the_task_setting_the_mean_over_tasks_leads(digits, capsys):
    result = quick_run(ClassSplit(digits, [8, 2]), Naive(), train=TRAIN, quiet=False)
    assert next(iter(result.metrics)) == "average_accuracy"
    assert f"{100 * result.metrics['average_accuracy']:.2f}% on the tasks so far" in capsys.readouterr().out


def test_tuning_takes_the_headline_of_a_setting_that_the_data_decides(cli):
    labels = np.arange(400) % 4
    inputs = np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.1, (400, 4))
    pd.DataFrame(inputs).add_prefix("x").assign(y=labels, part=labels // 2).to_csv("rows.csv", index=False)
    data = ["scenario=given", "dataset=table", "dataset.path=rows.csv", "dataset.label=y", "dataset.task=part"]
    best, out = search(cli, *data, "strategy=replay", "optimizer=sgd", "train.steps=20", "figures=false")
    assert best == 0.1
    assert out.count(": final_accuracy ") == 2


def test_a_declared_direction_ranks_and_tunes(cli, plugin):
    assert search(cli, *plugin("declaring"), "objective=mse")[0] == 0.1
    rows = json.loads(cli("compare", "outputs", "--metric", "mse", "--json")[1])
    assert [row["differs"]["optimizer.lr"] for row in rows] == [0.1, 1e-6]


def test_a_plugin_that_declares_nothing_is_shown_but_its_direction_is_never_guessed(cli, plugin):
    pytest.importorskip("optuna")
    tuner = ["hydra/sweeper=optuna", "scenario.validation=0.2", "objective=mse", "optimizer.lr=interval(0.01,0.1)"]
    status, _, error = cli("-m", *plugin("silent"), *tuner)
    assert (status, records()) == (1, [])
    assert 'quantities = {"mse": Quantity("lower")}' in error
    status, out, _ = cli(*plugin("silent"), "output_dir=single")
    assert status == 0
    assert ["mse", f"{records('single')[0]['metrics']['mse']:.4g}"] in [line.split() for line in out.splitlines()]
    status, _, error = cli("compare", "single", "--metric", "mse")
    assert (status, "--better" in error, "Quantity(" in error) == (1, True, True)


@pytest.mark.parametrize(("direction", "better", "best"), [("minimize", "lower", 0.1), ("maximize", "higher", 1e-6)])
def test_the_user_can_give_the_direction(cli, plugin, direction, better, best):
    assert search(cli, *plugin("silent"), "objective=mse", f"hydra.sweeper.direction={direction}")[0] == best
    rows = json.loads(cli("compare", "outputs", "--metric", "mse", "--better", better, "--json")[1])
    assert rows[0]["differs"]["optimizer.lr"] == best


def test_a_unit_may_depend_on_the_run_and_a_name_tells_nothing(digits, capsys):
    class Own(Metric):
        def summarise(self, history, measurements):
            return {"learning_rate_gap": 0.5, "reach": 0.5}

        def declare(self, history):
            return {"reach": Quantity(None, f"{history.setting}-nats")}

    record = quick_run(ClassSplit(digits, 1), Naive(), train={"steps": 1}, metrics=[Own()], quiet=False).record
    assert record["quantities"] == {"reach": {"better": None, "unit": "task-nats"}}
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["learning_rate_gap", "0.5"] in lines
    assert ["reach", "0.5", "task-nats"] in lines


def test_a_malformed_declaration_is_refused(digits):
    with pytest.raises(ConfigError, match='better must be "higher", "lower" or None'):
        Quantity("minimize")
    metric = Accuracy()
    metric.quantities = {"final_accuracy": "higher"}
    with pytest.raises(ConfigError, match="must declare a dict of"):
        quick_run(ClassSplit(digits, 1), Naive(), train={"steps": 1}, metrics=[metric])


def test_every_built_in_metric_is_declared(digits):
    metrics = [Accuracy(), Forgetting(), Fairness(), Cost(), Flips()]
    found = [quick_run(ClassSplit(digits, 2), Naive(), train={"steps": 2, "eval_every": 1}, metrics=metrics).record]
    for parts in [
        (Quadratic(), OGD()),
        (Recommender(), EpsilonGreedy()),
        (CovariateShift(), WindowRefit(weighting="exact"), Periodic(100), Adaptation("reset")),
    ]:
        found.append(run_online(*parts, rounds=300, repeats=2, figures=False, quiet=True).record)
    for record in found:
        assert record["quantities"].keys() == record["metrics"].keys()
        older = {key: value for key, value in record.items() if key != "quantities"}
        added = ("final_accuracy", "average_incremental_accuracy")
        older["metrics"] = {name: value for name, value in record["metrics"].items() if name not in added}
        assert up_to_date(older) == record


def test_a_run_begun_by_the_first_version_gains_the_accuracies_of_its_earlier_stages(cli):
    shutil.copytree(ROOT / "tests/fixtures/format_1", "kept")
    assert cli(*shlex.split(records("kept")[0]["environment"]["command"])[3:], "resume=kept")[0] == 0
    [record] = records("kept")
    stages = [stage["final_accuracy"] for stage in record["curves"]["stage"]]
    assert stages == pytest.approx([1.0, 0.745, record["metrics"]["average_accuracy"]])
    assert record["metrics"]["average_incremental_accuracy"] == pytest.approx(np.mean(stages))


def test_too_few_steps_are_pointed_out_only_where_the_user_set_the_budget(digits):
    record = quick_run(ClassSplit(digits), Naive(), train={"epochs": 1}).record
    assert "may be too few" in summary(record)
    assert "may be too few" not in summary(record | {"defaults": ["train.min_steps"]})
