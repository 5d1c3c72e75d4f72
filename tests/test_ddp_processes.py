"""How the processes of a run on two devices start, stop and fail. Every run here is launched as a user would."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import read_offline_run, records, same_state
from processes import finish, free_port, start, torchrun, wait_until

from cl_bench.cli.gpus import assign_gpus, show_only
from cl_bench.training import launch

TESTS = Path(__file__).parent
NET = """
from torch import nn

def net():
    return nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2))
"""
RUN = [
    *["--config-dir=plugin", "strategy=[replay,mishaps]", "model=net", "dataset=blobs", "scenario.tasks=3"],
    *[
        "train.steps=20",
        "optimizer.lr=0.03",
        "train.batch_size=33",
        "figures=false",
        "threads=1",
        "trainer.accelerator=cpu",
    ],
]
TWO = [*RUN, "trainer.devices=2"]
NODE = [*RUN, "+trainer.num_nodes=2"]

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def write_plugin(folder):
    plugin = Path(folder, "plugin")
    for group in ("strategy", "model"):
        (plugin / group).mkdir(parents=True)
    shutil.copy(TESTS / "ddp_plugin.py", plugin / "mishaps.py")
    (plugin / "net.py").write_text(NET)
    (plugin / "strategy/mishaps.yaml").write_text("# @package strategy.mishaps\n_target_: mishaps.Mishaps\n")
    (plugin / "model/net.yaml").write_text("_target_: net.net\n")


@pytest.fixture(autouse=True)
def plugin(in_scratch_folder, monkeypatch, tmp_path):
    write_plugin(".")
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """(folder, stdout, stderr) of a run that nothing happened to."""
    folder = tmp_path_factory.mktemp("unbroken")
    write_plugin(folder)
    status, output, errors = finish(start("-m", "cl_bench", *TWO, folder=folder, WANDB_MODE="offline"))
    assert status == 0, errors
    return folder, output, errors


def state(folder, name="checkpoint.pt"):
    [path] = Path(folder).rglob(name)
    return torch.load(path, weights_only=True)


def assert_same_run(folder, other):
    assert same_state(state(folder)["learner"], state(other)["learner"])
    assert state(folder)["history"]["losses"] == state(other)["history"]["losses"]
    assert records(folder)[0]["accuracy_matrix"] == records(other)[0]["accuracy_matrix"]


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    status = Path(f"/proc/{pid}/status")
    return not (status.exists() and "zombie" in status.read_text())


def assert_nothing_is_left(folder="."):
    others = {int(path.read_text()) for path in Path(folder).glob("pid-*")} - {os.getpid()}
    wait_until(lambda: not any(map(is_running, others)), seconds=10)
    assert not list(Path(folder).glob("tmp/cl_bench-*"))


def seconds_since(what, folder="."):
    return time.time() - float(Path(folder, f"time-{what}").read_text())


def test_there_is_one_record_one_wandb_run_and_one_output(unbroken):
    folder, output, errors = unbroken
    [record] = records(folder)
    [run_folder] = folder.glob("outputs/*")
    # About 0.7 if the first process, whose statistics BatchNorm keeps, gets the new rows and no replayed ones.
    assert record["metrics"]["average_accuracy"] > 0.8
    assert len(list(folder.rglob("offline-run-*"))) == 1
    assert read_offline_run(run_folder)["exit_code"] == 0
    assert output.count("task 1/3") == output.count("Record:") == 1
    assert [line for line in errors.splitlines() if not line.startswith("wandb")] == []
    assert len(list(folder.glob("pid-*"))) == 2
    assert_nothing_is_left(folder)


def test_resuming_a_finished_run_starts_no_process(cli, unbroken):
    status, output, _ = cli(*TWO, f"output_dir={unbroken[0] / 'outputs'}", "resume=true")
    assert (status, "finished already" in output) == (0, True)
    assert not Path("pid-1").exists()


def test_a_script_needs_no_main_guard_and_may_define_its_own_parts():
    Path("script.py").write_text(
        """
import torch, cl_bench
from cl_bench.data import blobs
from cl_bench.scenarios import ClassSplit

class Shrink(cl_bench.Strategy):
    def loss(self, model, step):
        return {"shrink": 0.1 * step.features.square().mean()}

print("begun")
one, two = (
    cl_bench.run(
        ClassSplit(blobs(), tasks=3), Shrink(), lambda: torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh()),
        optimizer=lambda weights: torch.optim.SGD(weights, lr=0.1), train={"steps": 5},
        trainer={"accelerator": "cpu", "devices": devices}, quiet=True, figures=False,
    )
    for devices in (1, 2)
)
torch.testing.assert_close(one.model.state_dict(), two.model.state_dict())
assert not torch.distributed.is_initialized()
"""
    )
    assert finish(start("script.py")) == (0, "begun\n", "")
    assert_nothing_is_left()


def test_signals_and_a_kill_then_resume_give_the_bits_of_an_unbroken_run(cli, monkeypatch, unbroken):
    monkeypatch.setenv("MISHAP", "1 training SIGTERM")
    status, _, errors = cli(*TWO)
    assert (status, errors) == (143, "error: Stopped by SIGTERM. The same command with resume=true continues.\n")
    assert state(".", "checkpoint-within-task.pt")["fit"]["step"] == 6

    killed = start("-m", "cl_bench", *TWO, "resume=true", "train.checkpoint_seconds=0", MISHAP="0 evaluation SIGKILL")
    assert finish(killed)[0] == -signal.SIGKILL
    assert state(".", "checkpoint-within-task.pt")["fit"]["step"] == 19
    assert_nothing_is_left()

    monkeypatch.delenv("MISHAP")
    assert cli(*TWO, "resume=true")[0] == 0
    assert_same_run(".", unbroken[0])


def test_ctrl_c_stops_both_at_one_step(cli, monkeypatch):
    monkeypatch.setenv("MISHAP", "0 training SIGINT")
    assert cli(*TWO)[0] == 130
    assert state(".", "checkpoint-within-task.pt")["fit"]["step"] == 6
    assert_nothing_is_left()


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("1 training SIGKILL", "Process 1 of this run was ended by signal 9"),
        ("1 evaluation raise", "ZeroDivisionError: the plugin's own"),
        ("0 end work,1 end refuse", "In process 1 of this run: A file of the plugin's is missing."),
    ],
)
def test_another_processs_end_ends_the_run_and_is_named(cli, monkeypatch, mishap, cause):
    monkeypatch.setenv("MISHAP", mishap)
    status, _, errors = cli(*TWO)
    assert seconds_since(mishap.split()[-1]) < 10
    assert status == 1
    assert cause in errors
    assert cause in records()[0]["error"]
    assert_nothing_is_left()


def test_a_process_that_cannot_start_is_named(cli, monkeypatch):
    Path("broken").mkdir()
    Path("broken/cloudpickle.py").write_text("raise ImportError('this installation is broken')")
    monkeypatch.syspath_prepend("broken")
    status, _, errors = cli(*TWO)
    assert status == 1
    assert "Process 1 of this run exited with status 1" in errors
    assert "this installation is broken" in errors
    assert_nothing_is_left()


@pytest.mark.parametrize(
    ("words", "advice"),
    [(["strategy.replay.capacity=-1"], "capacity"), (["+trainer.num_nodes=2"], "torchrun --nnodes=2")],
)
def test_a_wrong_config_is_refused_before_any_process_starts(cli, monkeypatch, words, advice):
    monkeypatch.delattr(launch, "_child")
    status, _, errors = cli(*TWO, *words)
    assert (status, advice in errors) == (1, True)


def two_nodes(*commands, **variables):
    """(status, stdout, stderr) of each. They share no folder."""
    port = free_port()
    nodes = []
    for node, words in enumerate(commands):
        if not Path(f"node{node}").exists():
            write_plugin(f"node{node}")
        launcher = torchrun(1, port, n_nodes=2, node=node)
        nodes.append(start(*launcher, "-m", "--", "cl_bench", *words, folder=f"node{node}", **variables))
    return [finish(node) for node in nodes]


def test_two_nodes_that_share_no_folder_stop_with_torchrun_and_resume(unbroken):
    stopped = two_nodes(NODE, NODE, MISHAP="1 training torchrun")
    assert all(status != 0 and "error: Stopped by SIGTERM." in errors for status, _, errors in stopped)
    assert state("node0", "checkpoint-within-task.pt")["fit"]["step"] >= 6

    first, second = two_nodes([*NODE, "resume=true"], [*NODE, "resume=true"])
    assert (first[0], first[2]) == (0, "")
    assert second == (0, "", "")
    assert not Path("node1/outputs").exists()
    assert_same_run("node0", unbroken[0])


@pytest.mark.parametrize(
    ("word", "cause"),
    [("optimizer.lr=0.5", "They differ in optimizer.lr."), ("optimizer.lrr=1", "There is no key optimizer.lrr.")],
)
def test_nodes_with_different_commands_both_say_why(word, cause):
    for status, _, errors in two_nodes(NODE, [*NODE, word]):
        assert (status, cause in errors) == (1, True), errors
    assert not Path("node0/outputs").exists()


def test_a_sweeps_job_on_two_devices_is_the_run_that_it_would_be_alone(unbroken):
    status, _, errors = finish(start("-m", "cl_bench", "-m", *TWO, "seed=0"))
    assert status == 0, errors
    assert_same_run(".", unbroken[0])
    assert_nothing_is_left()


@pytest.mark.parametrize(
    ("devices", "gpus", "expected"),
    [([2], 4, (2, 2)), ([1, 2], 5, (2, 2)), ([-1], 4, (1, 4)), ([8], 2, (1, 2)), ([[0, 1], [1, 2]], 4, (1, 0))],
)
def test_a_sweeps_worker_gets_as_many_gpus_as_a_job_needs(devices, gpus, expected):
    assert assign_gpus([{"devices": count} for count in devices], gpus) == expected


def test_a_workers_gpus_are_among_those_that_the_sweep_can_see(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,5,3,1")
    show_only(range(2, 4))
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3,1"
