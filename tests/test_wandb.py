import json
import os
import socket
from pathlib import Path

import pytest
import wandb
from helpers import SMALL, command, numbered, quick_run, read_offline_run, records

from cl_bench.errors import ConfigError
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import choose_mode
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import EWC, Naive


@pytest.fixture(autouse=True)
def fresh_wandb(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    yield
    wandb.teardown()


def test_an_offline_run_holds_the_config_curves_tables_and_summary(digits):
    result = quick_run(ClassSplit(digits, 3), EWC(5), train={"steps": 10}, figures=True, seed=4)
    logged, record = read_offline_run(result.folder), result.record
    assert logged["exit_code"] == 0
    assert {name: logged["summary"][name] for name in record["metrics"]} == pytest.approx(record["metrics"])

    run = logged["run"]
    assert (run["display_name"], run["run_group"], run["project"]) == (
        "ewc-split-task-seed4",
        "ewc-split-task",
        "cl_bench",
    )
    assert set(run["tags"]) == {"ewc", "split", "task", "mnist_5k"}
    assert run["config"]["update"]["strategy"]["ewc"]["strength"] == 5

    assert [row["train/step"] for row in logged["history"] if "train/loss" in row] == list(range(1, 31))
    assert sum("train/ewc_penalty" in row for row in logged["history"]) == 20
    assert [row["task_accuracy/task_2"] for row in logged["history"] if "task_accuracy/step" in row] == record[
        "accuracy_matrix"
    ][1]
    assert [row["group_accuracy/0"] for row in logged["history"] if "group_accuracy/step" in row] == record["groups"][
        "0"
    ]["accuracy"]
    axes = {metric.get("glob_name"): metric.get("step_metric") for metric in logged["metrics"]}
    assert (axes["train/*"], axes["stage/*"]) == ("train/step", "stage/step")

    def table(name):
        return json.loads((logged["files"] / logged["summary"][f"{name}.path"]).read_text())["data"]

    assert [row[1:] for row in table("accuracy_matrix")] == record["accuracy_matrix"]
    assert [row[2] for row in table("groups")] == [group["accuracy"][-1] for group in record["groups"].values()]
    assert len(table("charts/group_accuracy_table")) == 10
    assert (logged["files"] / logged["summary"]["figures/accuracy_matrix.path"]).exists()
    staged = [
        Path(entry["local_path"]) for artifact in logged["artifacts"] for entry in artifact["manifest"]["contents"]
    ]
    assert staged
    assert all(path.is_relative_to(result.folder.resolve()) and path.exists() for path in staged)


def test_offline_sends_nothing_and_says_how_to_sync():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        routes = dict.fromkeys(["WANDB_BASE_URL", "HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"], address)
        done = command(*SMALL, "wandb.mode=offline", env={**os.environ, **routes, "WANDB_API_KEY": "0" * 40})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (done.returncode, done.stderr) == (0, "")
    assert Path(done.stdout.split("wandb sync ")[1].strip()).is_dir()


@pytest.mark.parametrize(
    ("configured", "variables", "mode"),
    [
        ("auto", {}, "offline"),
        ("auto", {"WANDB_API_KEY": "0" * 40}, "online"),
        ("auto", {"NETRC": "netrc"}, "online"),
        ("auto", {"WANDB_API_KEY": "0" * 40, "WANDB_MODE": "offline"}, "offline"),
        ("auto", {"WANDB_MODE": "disabled"}, "disabled"),
        ("offline", {"WANDB_MODE": "online"}, "offline"),
    ],
)
def test_the_mode(monkeypatch, configured, variables, mode):
    Path("netrc").write_text(f"machine 127.0.0.1:9\n  login user\n  password {'0' * 40}\n")
    for name, value in {"WANDB_BASE_URL": "http://127.0.0.1:9", **variables}.items():
        monkeypatch.setenv(name, value)
    assert choose_mode(WandbSettings(mode=configured)) == mode


def test_online_without_a_key_is_refused_and_never_prompts():
    with pytest.raises(ConfigError, match="wandb login"):
        choose_mode(WandbSettings(mode="online"))


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log", "wandb.Table"])
def test_a_wandb_failure_never_costs_the_record(broken, monkeypatch, capsys):
    def fail(*args, **kwargs):
        raise wandb.errors.CommError("out of order")

    monkeypatch.setattr(broken, fail)
    quick_run(ClassSplit(numbered([20] * 4), 2), Naive())
    assert records()[0]["status"] == "finished"
    assert "W&B failed (out of order)" in capsys.readouterr().err


def test_an_unreachable_server_leaves_an_offline_run(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr("cl_bench.results.wandb_session.PATIENCE_SECONDS", 1)
    result = quick_run(ClassSplit(numbered([20] * 4), 2), Naive())
    assert "logged offline" in capsys.readouterr().err
    assert read_offline_run(result.folder)["summary"]["status"] == "finished"


def test_the_users_own_run_is_left_alone():
    with wandb.init(mode="offline", dir=".") as own:
        result = quick_run(ClassSplit(numbered([20] * 4), 2), Naive(), wandb={"mode": "offline"})
        assert wandb.run is own
        assert "average_accuracy" not in own.summary
    assert "average_accuracy" in read_offline_run(result.folder)["summary"]
