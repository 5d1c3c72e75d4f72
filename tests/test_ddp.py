"""What a run learns on two devices. One launch of torchrun makes all the runs of ddp_cases.py."""

import csv
from importlib.util import find_spec

import ddp_cases
import pytest
import torch
from ddp_cases import ALIKE, HALF_PRECISION, REFUSED, STRATEGIES, outcome
from helpers import records, same_state
from hypothesis import given
from hypothesis import strategies as st
from processes import finish, start, torchrun

from cl_bench import load_run
from cl_bench.models.sharding import Shards

MUST_WORK = ("naive", "replay", "ewc", "lwf", "derpp", "er_ace", "lora", "joint", "ridge")


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    status, output, errors = finish(start(*torchrun(2), ddp_cases.__file__, folder=folder), 900)
    assert status == 0, errors
    return folder, output + errors


@pytest.fixture
def on_two(launch):
    """Gives a case's outcome in each of the two processes."""
    return lambda name: [torch.load(launch[0] / name / f"rank-{rank}.pt", weights_only=False) for rank in range(2)]


def assert_alike(one, both, tolerance=1e-4):
    first, second = both
    assert (first["error"], second["error"]) == (None, None)
    assert same_state(first["weights"], second["weights"])
    assert first["record"] == second["record"]
    torch.testing.assert_close(first["weights"], one["weights"], rtol=tolerance, atol=tolerance)


@given(st.integers(0, 300), st.integers(1, 17))
def test_the_shards_hold_each_row_once_and_evenly(count, size):
    parts = [range(count)[Shards(rank, size, seed=0).rows] for rank in range(size)]
    assert sorted(row for part in parts for row in part) == list(range(count))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_nothing_is_printed(launch):
    assert launch[1] == ""


@pytest.mark.parametrize("case", STRATEGIES)
def test_a_built_in_learns_the_same_on_two_devices_or_is_refused_by_name(on_two, case):
    name = case.split()[0]
    if name == "avalanche" and not find_spec("avalanche"):
        pytest.skip("needs avalanche")
    one = outcome(case, 1)
    both = on_two(case)
    if one["error"] is not None:
        assert "scenario.setting=" in one["error"]
        assert both[0]["error"] == one["error"]
    elif "one_device" in STRATEGIES[case]()["strategy"].needs:
        assert name not in MUST_WORK
        assert all(f"{name} needs one device" in each["error"] for each in both)
    else:
        assert_alike(one, both)
        assert both[0]["record"]["accuracy_matrix"] == one["record"]["accuracy_matrix"]


@pytest.mark.parametrize("case", ALIKE)
def test_two_devices_equal_one_up_to_rounding(on_two, case):
    one = outcome(case, 1)
    both = on_two(case)
    assert_alike(one, both)
    for section in ("accuracy_matrix", "tasks", "evaluations"):
        assert both[0]["record"].get(section) == one["record"].get(section)
    assert both[0]["record"].keys() == one["record"].keys()


@pytest.mark.parametrize("case", HALF_PRECISION)
def test_so_they_do_in_half_precision(on_two, case):
    assert_alike(outcome(case, 1), on_two(case), tolerance=5e-3)


@pytest.mark.parametrize(
    ("case", "mode"),
    [
        ("rows", "training"),
        ("rows", "evaluation"),
        ("rows of a teacher", "evaluation"),
        ("rows of ridge", "evaluation"),
    ],
)
def test_each_backbone_sees_half_of_the_rows(on_two, case, mode):
    alone = outcome(case, 1)["rows"][mode]
    assert alone > 300
    for each in on_two(case):
        assert each["rows"][mode] == pytest.approx(alone / 2, rel=0.05)


def test_a_frozen_backbone_computes_no_row_twice(on_two):
    for each in on_two("cache"):
        assert sum(each["rows"].values()) <= 6 * (29 + 25) + 20


def test_with_batchnorm_and_dropout_it_learns_and_every_step_leaves_the_processes_alike(on_two):
    first, second = on_two("untidy")
    assert min(first["record"]["accuracy_matrix"][task][task] for task in range(3)) > 0.9
    assert len(first["seen"]) > 30
    assert same_state(first["seen"], second["seen"])


def test_the_logger_and_the_checkpoints_are_written_once(launch):
    folder = launch[0] / "callbacks"
    [record] = records(folder)
    [log] = folder.glob("logs/*/*/metrics.csv")
    steps = [int(row["step"]) for row in csv.DictReader(log.read_text().splitlines()) if row["train_loss"]]
    assert [task["steps"] for task in record["tasks"]] == [6, 6, 6]  # Stopped early, after two epochs of five
    assert steps == list(range(18))
    assert len(list(folder.rglob("*.ckpt"))) == 3


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("case", REFUSED)
def test_a_plugin_that_would_be_wrong_is_refused(on_two, case):
    assert outcome(case, 1)["error"] is None
    cause = {"gradient of output": "gradients of its own", "kept activation": "activity", "unseeded": "disagree"}
    for each in on_two(case):
        assert each["error"].startswith("ConfigError")
        assert cause.get(case, "layers.1 has a hook") in each["error"]
        assert "trainer.devices=1" in each["error"]


def test_without_torchrun_a_run_that_cannot_be_pickled_is_sent_to_it():
    assert "Start it with torchrun" in outcome("unpicklable", 2)["error"]


def test_a_divergence_is_reported_as_one(on_two, launch):
    assert all(each["error"].startswith("DivergedError") for each in on_two("divergence"))
    assert records(launch[0] / "divergence")[0]["diverged"]


def test_the_run_opens_on_one_device(on_two, launch):
    [folder] = launch[0].glob("replay class/outputs/*")
    opened = load_run(folder)
    assert same_state(dict(opened.model.state_dict()), on_two("replay class")[0]["weights"])
    test = ddp_cases.squares().test
    accuracy = (opened.predict(test.x).numpy() == test.y).mean()
    assert accuracy == pytest.approx(opened.record["metrics"]["final_accuracy"])
