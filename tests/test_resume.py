import errno
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import ROOT, SMALL, batchnorm_net, quick_run, read_offline_run, records, same_state

import kill_test
from cl_bench import Strategy, load_run
from cl_bench.errors import ConfigError, DataError
from cl_bench.models import MLP
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import EWC, LoRA, Replay
from cl_bench.training.checkpoints import Checkpoints


class Trip(Strategy):
    """Sends this process SIGTERM at (task, step), or raises at that task's end if the step is None."""

    at = None
    transient = ("at",)

    def after_update(self, model, step):
        if Trip.at == (step.task.index, step.index):
            os.kill(os.getpid(), signal.SIGTERM)

    def end_task(self, model, task):
        if Trip.at == (task.index, None):
            raise RuntimeError("tripped")


@pytest.fixture
def job(digits):
    def start(trip=None, dataset=digits, strength=10, **options):
        Trip.at = trip
        train = {"epochs": 3, "batch_size": 50, "schedule": "cosine", "eval_every": 20}
        scenario = ClassSplit(dataset, [2] * 4, augment=True)
        return quick_run(scenario, [Replay(), EWC(strength), Trip()], train=train, **{"resume": True, **options})

    return start


@pytest.fixture
def unfinished(job):
    with pytest.raises(RuntimeError, match="tripped"):
        job((2, None))
    [folder] = Path("outputs").iterdir()
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_stopped_twice_ends_as_an_unbroken_one_and_its_curves_carry_on(job):
    offline = {"wandb": {"mode": "offline"}}
    with pytest.raises(Exception, match="SIGTERM"):
        job((1, 18), **offline)
    assert len(list(Path("outputs").glob("*/checkpoint*"))) == 2
    with pytest.raises(RuntimeError, match="tripped"):
        job((2, None), **offline)
    resumed, unbroken = job(**offline), job(output_dir="other", **offline)
    assert same_state(resumed.learner.state_dict(), unbroken.learner.state_dict())
    for section in ("accuracy_matrix", "groups", "evaluations", "tasks"):
        assert resumed.record[section] == unbroken.record[section]
    assert (len(records()), len(resumed.record["resumed"]), "error" in resumed.record) == (1, 2, False)
    assert [path.name for path in resumed.folder.glob("checkpoint*")] == ["checkpoint.pt"]

    def curve(result, name):
        return [
            (row[f"{name.split('/')[0]}/step"], row[name])
            for row in read_offline_run(result.folder)["history"]
            if name in row
        ]

    for name in ("train/loss", "stage/average_accuracy"):
        assert curve(resumed, name) == curve(unbroken, name)


def test_resume_skips_a_finished_run_and_without_it_nothing_is_reused(job, digits):
    first = job()
    before = contents(first.folder)
    skipped = job()
    assert (skipped.folder, skipped.record) == (first.folder, first.record)
    assert torch.equal(skipped.predict(digits.test.x, 1), first.predict(digits.test.x, 1))
    assert job(resume=False).folder != first.folder
    assert contents(first.folder) == before


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:50000] + b"????" + data[50004:]],
)
def test_a_damaged_checkpoint_is_named_and_nothing_is_touched(job, unfinished, damage):
    path = unfinished / "checkpoint.pt"
    path.write_bytes(damage(path.read_bytes()))
    before = contents(unfinished)
    with pytest.raises(DataError, match=r"checkpoint\.pt is truncated or damaged"):
        job()
    assert contents(unfinished) == before


def test_a_changed_config_or_data_set_is_never_continued(job, unfinished, digits, capsys):
    before = contents(unfinished)
    with pytest.raises(DataError, match="data set has changed"):
        job(dataset=replace(digits, test=digits.train))
    with pytest.raises(ConfigError, match=r"strategy\.ewc\.strength was 10 and is 20"):
        job(strength=20, resume=unfinished)
    assert job(strength=20).folder != unfinished
    assert "strategy.ewc.strength was 10 and is 20" in capsys.readouterr().err
    assert contents(unfinished) == before


def test_a_full_disk_is_named_and_leaves_the_run_resumable(job, unfinished, monkeypatch):
    checkpoint, sync, calls = (unfinished / "checkpoint.pt").read_bytes(), os.fsync, []

    def fills_up(descriptor):
        calls.append(descriptor)
        if len(calls) > 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        with pytest.raises(DataError, match=r"checkpoint\.pt: No space left on device"):
            job()
    assert (unfinished / "checkpoint.pt").read_bytes() == checkpoint
    assert not list(unfinished.glob("*.partial"))
    assert job().folder == unfinished


def test_a_run_that_is_still_going_is_not_taken_over(job, unfinished):
    with FileLock(unfinished / ".lock"), pytest.raises(ConfigError, match="Another process"):
        job()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_signals_exit_non_zero_and_save_the_place(number, status):
    words = [sys.executable, "-m", "cl_bench", *SMALL, "train.steps=10000000", "train.checkpoint_seconds=0.2"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while not list(Path("outputs").glob("*/checkpoint-within-task.pt")) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        error = process.communicate(timeout=60)[1]
    assert (process.returncode, error.count("\n"), records()[0]["status"]) == (status, 1, "failed"), error
    assert "resume=true" in error
    [saved] = [torch.load(path, weights_only=True) for path in Path("outputs").glob("*/checkpoint*")]
    assert saved["format"] == 2
    assert saved["fit"]["step"] > 0


def test_sigkill_at_random_moments():
    kills, identical = kill_test.trial("[replay,si]", kills=4, seed=0, folder=Path.cwd())
    assert kills >= 1
    assert identical


def test_load_run_rebuilds_the_predictor_without_the_data(cli, digits):
    cli(*SMALL, "strategy=lora", "scenario.setting=class")
    loaded = load_run(next(Path("outputs").iterdir()))
    accuracy = (loaded.predict(digits.test.x).numpy() == digits.test.y).mean()
    assert accuracy == pytest.approx(loaded.metrics["average_accuracy"])


def test_load_run_asks_for_a_model_that_it_cannot_rebuild_and_calls_nothing_else(digits):
    result = quick_run(ClassSplit(digits), LoRA(), batchnorm_net())
    with pytest.raises(ConfigError, match=r"load_run\(folder, model="):
        load_run(result.folder).predict(digits.test.x, 2)
    assert torch.equal(
        load_run(result.folder, batchnorm_net).predict(digits.test.x, 2), result.predict(digits.test.x, 2)
    )
    result.record["config"]["model"] = {"_target_": "os.mkdir", "path": "made"}
    (result.folder / "results.json").write_text(json.dumps(result.record))
    with pytest.raises(ConfigError, match="cannot be rebuilt"):
        load_run(result.folder).predict(digits.test.x, 2)
    assert not Path("made").exists()


def test_a_run_of_format_1_opens_compares_and_resumes(cli, digits):
    """The fixture stopped after two of three tasks. It must never be regenerated."""
    shutil.copytree(ROOT / "tests/fixtures/format_1", "kept")
    loaded = load_run("kept")
    rows = (digits.test.y == 2) | (digits.test.y == 3)
    accuracy = (loaded.predict(digits.test.x[rows], task=1).numpy() == digits.test.y[rows]).mean()
    assert accuracy == pytest.approx(loaded.record["accuracy_matrix"][1][1])
    assert len(loaded.strategies["replay"].memory) == 10
    status, _, error = cli(*shlex.split(loaded.record["environment"]["command"])[3:], "resume=kept")
    assert status == 0, error
    assert [row[:2] for row in records("kept")[0]["accuracy_matrix"]] == loaded.record["accuracy_matrix"]
    assert "replay+ewc" in cli("compare", "kept")[1]


def test_functions_and_modules_are_told_apart_by_what_they_hold(digits):
    def folder(lr, model):
        options = {"optimizer": lambda weights: torch.optim.SGD(weights, lr=lr), "train": {"steps": 1}, "resume": True}
        return quick_run(ClassSplit(digits, [2]), EWC(), model, **options).folder

    first, second = (torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 4), torch.nn.ReLU()) for _ in "12")
    cases = [(0.1, first), (0.2, first), (0.1, second), (0.1, lambda: MLP([4])), (0.1, lambda: MLP([4], dropout=0.5))]
    folders = [folder(*case) for case in cases]
    assert len(set(folders)) == len(cases)
    assert [folder(*case) for case in cases] == folders


def test_a_moved_file_is_the_same_data_and_another_file_is_not(cli):
    rng = np.random.default_rng(0)
    for name in ("a", "other"):
        np.savez(name, x=rng.normal(size=(40, 3)), y=np.arange(40) % 4)
    shutil.copy("a.npz", "moved.npz")
    job = ["scenario=split", "scenario.tasks=2", "dataset=npz", "figures=false", "resume=true"]
    for name, seed in [("a", 0), ("moved", 0), ("moved", 1), ("other", 0)]:
        assert cli(*job, f"dataset.path={name}.npz", f"seed={seed}")[0] == 0
    assert len(records()) == 3
    assert sorted(row["n"] for row in json.loads(cli("compare", "outputs", "--json")[1])) == [1, 2]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_disk_that_fills_while_torch_writes_is_named():
    Path("checkpoint.pt.partial").symlink_to("/dev/full")
    checkpoints = Checkpoints(Path())
    with pytest.raises(DataError, match="No space left on device"):
        checkpoints.save(checkpoints.boundary, {"weights": torch.ones(100_000)})


def test_a_signal_in_a_tasks_last_step_loses_no_step(job):
    with pytest.raises(Exception, match="SIGTERM"):
        job((1, 47))
    [folder] = Path("outputs").iterdir()
    assert torch.load(folder / "checkpoint-phase-1.pt")["learner"]["steps"] == 2 * 48
    resumed, unbroken = job(), job(output_dir="other")
    assert same_state(resumed.learner.state_dict(), unbroken.learner.state_dict())
    assert resumed.record["curves"]["train"] == unbroken.record["curves"]["train"]
