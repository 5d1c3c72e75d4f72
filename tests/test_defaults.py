"""The defaults train, are the same from Python and the command line, and stay with the run that began with them."""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, numbered, quick_run, records

import check_defaults
from cl_bench import load_run, run, strategies
from cl_bench.data import from_arrays
from cl_bench.dotted import value_at
from cl_bench.models import MLP
from cl_bench.scenarios import ClassSplit, Rotated
from cl_bench.strategies import DER, EWC, SI, ICaRL, Joint, LoRA, Naive
from cl_bench.strategies.default import left_to_the_run
from cl_bench.training import defaults


@pytest.mark.parametrize("cell", check_defaults.PARTS["quick"])
def test_every_method_learns_at_its_defaults(cell):
    faults = check_defaults.check(cell, Path("runs"))
    assert len(faults) > 20
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize(
    ("method", "option", "fault"),
    [
        ("lora", "scale=1e6", "The loss became"),
        ("lwf", "strength=1e4 optimizer=adam scenario.setting=domain", "of the way from chance"),
        ("der", "alpha=0", "and naive at"),
    ],
)
def test_the_check_fails_a_method_that_diverges_or_learns_nothing_or_keeps_nothing(cli, method, option, fault):
    job = "dataset=mnist_5k model.hidden=[32] scenario.tasks=[2,2] scenario.setting=class optimizer=sgd figures=false"
    option, *shared = option.split()
    for choice in ([f"strategy={method}", f"strategy.{method}.{option}"], ["strategy=naive"], ["strategy=cumulative"]):
        cli(*job.split(), *shared, *choice)
    by_name = {record["strategy"]: record for record in records()}
    assert fault in check_defaults.fault_of(by_name[method], by_name["naive"], by_name["cumulative"])


def test_replay_learns_the_small_digits(cli):
    assert cli("dataset=mnist_5k", "scenario.setting=class", "strategy=replay", "figures=false")[0] == 0
    assert records()[0]["metrics"]["average_accuracy"] > 0.8


def test_replay_learns_the_cifar_sample_with_the_small_cnn(cli, real_data):
    job = "scenario=split_cifar10 scenario.setting=class strategy=replay model=cnn dataset=npz figures=false"
    assert cli(*job.split(), f"dataset.path={real_data('cifar10_7k.npz')}")[0] == 0
    assert records()[0]["metrics"]["average_accuracy"] > 0.35


@pytest.mark.parametrize(
    ("words", "scenario", "optimizer"),
    [
        ("scenario.setting=class", partial(ClassSplit, setting="class"), partial(torch.optim.Adam, fused=True)),
        ("scenario=rotated_mnist optimizer=sgd", Rotated, partial(torch.optim.SGD, lr=0.03)),
    ],
)
def test_python_and_the_command_line_give_the_same_run(cli, digits, words, scenario, optimizer):
    assert (
        cli(
            "dataset=mnist_5k",
            "model.hidden=[32]",
            "figures=false",
            *words.split(),
            "strategy=[si,derpp]",
            "output_dir=typed",
        )[0]
        == 0
    )
    [typed] = records("typed")
    called = quick_run(scenario(digits), [SI(), strategies.DERPP()], optimizer=optimizer, train=None).record
    assert called["defaults"] == typed["defaults"]
    assert [value_at(called["config"], key) for key in typed["defaults"]] == [
        value_at(typed["config"], key) for key in typed["defaults"]
    ]
    assert called["accuracy_matrix"] == typed["accuracy_matrix"]


def test_each_strategys_yaml_has_its_classes_defaults():

    for path in ROOT.glob("conf/strategy/*.yaml"):
        options = yaml.safe_load(path.read_text())
        if kind := getattr(strategies, options.pop("_target_").rpartition(".")[2], None):
            as_yaml = yaml.safe_load(yaml.safe_dump(kind().options()))  # A tuple becomes a list.
            assert options == {name: as_yaml[name] for name in options}, path


def test_every_tuned_value_belongs_to_an_option():
    kinds = [getattr(strategies, name) for name in strategies.__all__ if name not in ("Phase", "Step", "Task")]
    options = {option.key for kind in kinds for option in left_to_the_run(kind())}
    assert {key for values in defaults.read_tuned().values() for key in values} <= options


@pytest.mark.parametrize(
    ("strategy", "train", "steps"),
    [
        (Naive(), {}, [100, 100]),
        (Naive(), {"batch_size": 1}, [120, 120]),
        (Naive(), {"epochs": 1}, [1, 1]),
        (Naive(), {"epochs": 1, "min_steps": 5}, [5, 5]),
        (Naive(), {"min_steps": 0}, [1, 1]),
        (Joint(), {}, [0, 200]),
    ],
)
def test_only_a_default_budget_has_a_floor(strategy, train, steps):
    result = run(ClassSplit(numbered([60] * 4), 2), strategy, MLP([4]), train=train, figures=False, quiet=True)
    assert [task["steps"] for task in result.record["tasks"]] == steps


def test_an_experiment_keeps_its_papers_budget_and_outputs(cli):
    assert cli("dataset=mnist_5k", "figures=false", "experiment=buzzega2020_split_mnist", "strategy=der")[0] == 0
    [record] = records()
    assert (record["tasks"][0]["steps"], record["config"]["train"]["outputs"], record["defaults"]) == (80, "all", [])


def test_der_keeps_old_classes_although_later_outputs_were_masked(digits):
    scenario = ClassSplit(digits, [2, 2], setting="class")
    held, free = (quick_run(scenario, DER(ignore_unseen=ignore), train=None).record for ignore in (False, True))
    assert held["config"]["train"]["outputs"] == "seen"
    assert held["accuracy_matrix"][0][1] > 0.9 > free["accuracy_matrix"][0][1]


@pytest.mark.parametrize(("options", "held"), [({"per_class": 20}, 20), ({}, 5), ({"capacity": 300}, 3)])
def test_icarl_has_room_for_what_per_class_asks(options, held):
    data = from_arrays({"x": np.random.default_rng(0).normal(size=(3000, 4)), "y": np.arange(3000) % 100})
    result = quick_run(ClassSplit(data, 2, setting="class"), ICaRL(**options), train={"steps": 1})
    assert result.strategies["icarl"].memory.contents().label.bincount().tolist() == [held] * 100


def test_load_run_gives_a_strategy_the_options_that_the_run_chose(digits, monkeypatch):
    monkeypatch.setattr(defaults, "tuned_value", lambda key, situation: 9.0)
    result = quick_run(ClassSplit(digits, [2, 2]), LoRA(), train={"steps": 20})
    x = digits.test.x[::50]
    assert torch.equal(load_run(result.folder, strategy=LoRA()).learner.scores(x, 1), result.learner.scores(x, 1))


def test_a_run_keeps_its_defaults_but_not_anothers_options(digits, monkeypatch, capsys):
    job = partial(quick_run, ClassSplit(digits, [2]), train={"steps": 1}, resume=True)
    chosen, first = job(EWC(3.0)), job(EWC())
    monkeypatch.setattr(defaults, "tuned_value", lambda key, situation: 5.0)
    assert job(EWC()).folder == first.folder != chosen.folder
    assert "keeps the defaults that it began with: strategy.ewc.strength=" in capsys.readouterr().err
    assert job(EWC(5.0)).folder != first.folder


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_run_that_began_under_the_first_defaults_goes_on_with_them(cli, by_folder):
    """The fixture stopped in its second task. It must never be regenerated."""
    kept = shutil.copytree(ROOT / "tests/fixtures/first_defaults", "outputs/split_mnist-class-derpp+si-seed0-kept")
    words = shlex.split(records()[0]["environment"]["command"])[3:]
    status, _, error = cli(*words, f"resume={kept if by_folder else 'true'}")
    assert status == 0, error
    spelt_out = "train.outputs=all train.epochs=1 strategy.si.strength=1e5 strategy.derpp.alpha=1 output_dir=unbroken"
    assert cli(*words, *spelt_out.split())[0] == 0
    [resumed], [unbroken] = records(), records("unbroken")
    assert resumed["status"] == "finished"
    assert [task["steps"] for task in resumed["tasks"]] == [7, 7, 7]
    losses = [[point["loss"] for point in run["curves"]["train"]] for run in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert load_run(kept).strategies["si"].strength == 1e5


def test_a_named_online_run_keeps_the_detector_that_it_began_with(cli):
    job = "online stream=concept_drift learner=logistic detector=cusum rounds=600 repeats=3 figures=false"
    first = "detector.tail_margin=null detector.threshold=14 detector.slack=0.4 detector.clip=3"
    assert cli(*job.split(), *first.split())[0] == 0
    [path], [record] = Path("outputs").glob("*/results.json"), records()
    alarms = record.pop("alarms")
    del record["defaults"], record["config"]["detector"]["clip"], record["config"]["detector"]["tail_margin"]
    path.write_text(json.dumps({**record, "status": "running"}))
    status, _, error = cli(*job.split(), f"resume={path.parent}")
    assert status == 0, error
    assert [(run["status"], run["alarms"]) for run in records()] == [("finished", alarms)]
