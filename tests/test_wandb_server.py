"""Online runs against a stand-in for W&B's server: healthy, failing and hanging."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
from helpers import command, numbered, quick_run, read_offline_run, records
from wandb_server import Server

from cl_bench import run_online
from cl_bench.online.learners import FTL
from cl_bench.online.streams import GuessingGame
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import choose_mode, given_settings
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Naive

ONLINE = ["online", "rounds=20", "repeats=2", "figures=false"]


@pytest.fixture
def server(monkeypatch):
    wandb.teardown()
    with Server() as server:
        monkeypatch.delenv("WANDB_MODE")
        monkeypatch.setenv("WANDB_BASE_URL", server.address)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        yield server
        wandb.teardown()


def task_run():
    return quick_run(ClassSplit(numbered([20] * 4), 2), Naive(), train={"steps": 3})


def online_run():
    return run_online(GuessingGame(), FTL(), rounds=20, repeats=2, figures=False, quiet=True)


def sync_commands(printed):
    return [shlex.split(line.split("To upload it: ")[1]) for line in printed.splitlines() if "To upload it: " in line]


def test_looking_for_a_key_asks_the_server_nothing(server):
    assert (choose_mode(WandbSettings()), server.requests) == ("online", 0)
    assert given_settings().keys().isdisjoint({"mode", "silent"})


def test_a_healthy_server_gets_the_run_and_no_offline_copy_is_made(server, capsys):
    result = task_run()
    assert (list(server.runs), server.exit_codes) == ([result.record["id"]], [0])
    assert server.summary["average_accuracy"] == result.metrics["average_accuracy"]
    assert not list(result.folder.glob("wandb/offline-run-*"))
    assert "warning:" not in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "run"), [(500, online_run), (403, online_run), (403, task_run)])
def test_after_a_failure_in_mid_run_the_printed_command_uploads_everything(server, fault, run, monkeypatch, capsys):
    monkeypatch.setattr("cl_bench.results.wandb_session.FINISH_SECONDS", 1)
    server.fault = fault
    result = run()
    assert (result.record["status"], server.history) == ("finished", [])
    [words] = sync_commands(capsys.readouterr().err)

    server.fault = None
    subprocess.run([sys.executable, "-m", *words], check=True, capture_output=True, timeout=120)
    assert (list(server.runs), server.exit_codes) == ([result.record["id"]], [0])
    assert {name: server.summary[name] for name in result.metrics} == pytest.approx(result.metrics)
    curve = "round" if run is online_run else "train"
    steps = [row[f"{curve}/step"] for row in server.history if f"{curve}/step" in row]
    assert steps == [point["step"] for point in result.record["curves"][curve]]
    assert ("accuracy_matrix" in server.summary) == (run is task_run)


def test_a_sweep_ends_when_the_server_hangs_and_each_job_says_how_to_sync(server, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "2")
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
    server.fault = "hang"  # The first job meets it in mid-run, and the second at its start.
    done = command(*ONLINE, "-m", "seed=0,1", "workers=1")
    assert (done.returncode, len(sync_commands(done.stderr))) == (0, 2)
    assert [read_offline_run(folder)["summary"]["status"] for folder in Path("outputs").glob("*seed*")] == 2 * [
        "finished"
    ]


def test_a_trial_that_cannot_reach_the_server_is_logged_offline(server, monkeypatch):
    for name, value in {"SWEEP_ID": "s", "RUN_ID": "unreached", "INIT_TIMEOUT": "1"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    server.fault, server.fails_at_start = 500, True
    run = read_offline_run(online_run().folder)["run"]
    assert (run["sweep_id"], run["run_id"]) == ("s", "unreached-offline")


def test_a_comparison_that_the_server_refuses_stops_with_a_message(server, cli):
    assert cli(*ONLINE, "wandb.mode=disabled")[0] == 0
    server.fault = 403
    status, _, message = cli("compare", "outputs", "--wandb")
    assert (status, "WANDB_MODE=offline" in message) == (1, True)


def test_wandb_agent_runs_a_trial_with_its_default_arguments(server):
    parameters = {"learner": "ogd", "learner.step": 0.25, "learner.restart_every": None, "quiet": True}
    server.sweep = {"command": [sys.executable, "-m", "cl_bench", *ONLINE, "${args}"]}
    arguments = {name: {"value": value} for name, value in parameters.items()}
    server.trials = [{"type": "run", "run_id": "trial", "program": "", "args": arguments}]
    agent = "import wandb.wandb_agent as a; a.Agent.POLL_INTERVAL = 0.1; a.agent('me/tuning/s1', count=1)"
    done = subprocess.run([sys.executable, "-c", agent], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "warning" in done.stderr.lower()) == (0, False), done.stderr

    [record], run = records(), server.runs["trial"]
    assert (record["learner"], record["config"]["learner"]["step"]) == ("ogd", 0.25)
    assert (run["sweep"], run["project"], run["displayName"].count("step=0.25")) == ("s1", "tuning", 1)
    config = {name: item["value"] for name, item in json.loads(run["config"]).items()}
    assert {name: config[name] for name in parameters} == parameters
    assert config["cl_bench"]["learner"]["step"] == 0.25
    assert server.summary["total_loss"] == record["metrics"]["total_loss"]
