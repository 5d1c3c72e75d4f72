import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
import yaml
from helpers import SMALL, command, numbered, quick_run, read_offline_run, records

from cl_bench import run_online
from cl_bench.errors import ConfigError
from cl_bench.online.learners import FTL
from cl_bench.online.streams import GuessingGame
from cl_bench.results.identity import experiment_id
from cl_bench.results.settings import WandbSettings
from cl_bench.results.wandb_session import choose_mode, sweep_whereabouts
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import EWC, Naive


@pytest.fixture(autouse=True)
def fresh_wandb(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    wandb.teardown()
    yield
    wandb.teardown()


def test_an_offline_run_holds_the_config_curves_tables_and_summary(digits):
    result = quick_run(ClassSplit(digits, 3), EWC(5), train={"steps": 10}, figures=True, seed=4)
    logged, record = read_offline_run(result.folder), result.record
    assert logged["exit_code"] == 0
    assert {name: logged["summary"][name] for name in record["metrics"]} == pytest.approx(record["metrics"])

    run = logged["run"]
    assert run["project"] == "cl_bench"
    assert re.fullmatch(r"ewc-split-task-strength=5,.*tasks=3,.*steps=10,.*seed4", run["display_name"])
    assert re.fullmatch(f"ewc-split-task-strength=5,.*-{experiment_id(record)}", run["run_group"])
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
    warnings = capsys.readouterr().err
    assert "logged offline" in warnings
    assert Path(warnings.split("wandb sync ")[1].strip()).is_dir()
    assert read_offline_run(result.folder)["summary"]["status"] == "finished"


def online_run(**options):
    return run_online(GuessingGame(), FTL(), rounds=20, repeats=2, figures=False, quiet=True, **options)


def wandb_command(*words):
    subprocess.run([sys.executable, "-m", "wandb", *words], check=True, capture_output=True)


def test_the_settings_files_are_followed_and_config_keys_win(monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    wandb_command("offline")
    with Path("wandb/settings").open("a") as file:
        file.write("project = filed\nentity = team\n")  # As `wandb init` writes them.
    assert choose_mode(WandbSettings()) == "offline"
    assert choose_mode(WandbSettings(mode="online")) == "online"
    followed = read_offline_run(online_run().folder)["run"]
    assert (followed["project"], followed["entity"]) == ("filed", "team")
    chosen = read_offline_run(online_run(wandb={"project": "mine", "entity": "me"}).folder)["run"]
    assert (chosen["project"], chosen["entity"]) == ("mine", "me")


def test_wandb_disabled_in_the_settings_file_makes_no_run():
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nmode = disabled\n")
    assert not (online_run().folder / "wandb").exists()


def test_wandbs_variables_are_followed(monkeypatch):
    given = {"NAME": "n", "RUN_GROUP": "g", "JOB_TYPE": "j", "NOTES": "why", "RUN_ID": "given", "PROJECT": "p"}
    for name, value in {**given, "TAGS": "a,b", "DIR": "elsewhere"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    folder = online_run().folder
    run = read_offline_run("elsewhere")["run"]
    fields = ("display_name", "run_group", "job_type", "notes", "run_id", "project")
    assert [run[field] for field in fields] == list(given.values())
    assert run["tags"] == ["guessing_game", "ftl", "a", "b"]
    assert not list(folder.glob("wandb/*run-*"))
    with pytest.raises(ConfigError, match="WANDB_RUN_ID=given names one W&B run"):
        online_run(seed=1)


def test_a_sweep_names_only_its_own_runs_in_a_shared_folder(monkeypatch):
    monkeypatch.setenv("WANDB_DIR", "shared")
    Path("shared/wandb/offline-run-20240101_000000-other").mkdir(parents=True)
    result = online_run()
    [own] = Path("shared").resolve().glob(f"wandb/offline-run-*-{result.record['id']}")
    assert sweep_whereabouts([result.folder]) == f"W&B is offline. To upload: wandb sync {own}"


def test_an_agents_arguments_are_read_as_overrides(cli):
    words = ["--strategy=['replay', 'ewc']", "--model={'hidden': [8, 4]}", "--optimizer.lr=1e-05", "--figures=False"]
    status, printed, _ = cli(*words, "--strategy.ewc.decay=None", "--cfg=job")
    config = yaml.safe_load(printed)
    assert (status, list(config["strategy"]), config["strategy"]["ewc"]["decay"]) == (0, ["replay", "ewc"], None)
    assert (config["model"]["hidden"], config["optimizer"]["lr"], config["figures"]) == ([8, 4], 1e-5, False)


def test_the_configs_tags_take_the_place_of_the_variables(monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "a,b")
    assert read_offline_run(online_run(wandb={"tags": ["c"]}).folder)["run"]["tags"] == ["guessing_game", "ftl", "c"]


def test_a_variable_that_wandb_refuses_stops_the_run_before_it_starts(monkeypatch):
    monkeypatch.setenv("WANDB_TAGS", "x" * 65)
    with pytest.raises(ConfigError, match="run_tags"):
        online_run()


def test_a_sweep_refuses_one_id_for_all_its_runs(cli, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "one")
    status, _, message = cli("online", "-m", "seed=0,1", "wandb.mode=offline")
    assert (status, "WANDB_RUN_ID=one" in message, records()) == (1, True, [])


def test_several_runs_are_logged_into_the_users_own_which_stays_open():
    with wandb.init(mode="offline", dir=".", name="mine", config={"seed": "theirs"}) as own:
        first = quick_run(ClassSplit(numbered([20] * 4), 2), Naive(), train={"steps": 2})
        second = online_run(wandb={"mode": "offline", "tags": ["added"]})
        assert wandb.run is own
        own.log({"afterwards": 1})
        assert (own.name, own.config["seed"], own.tags) == ("mine", "theirs", ("added",))
        assert (own.config["cl_bench"]["id"], own.config["cl_bench_2"]["rounds"]) == (first.record["id"], 20)
    logged = read_offline_run(".")
    assert logged["summary"]["average_accuracy"] == first.metrics["average_accuracy"]
    assert logged["summary"]["cl_bench_2/total_loss"] == second.metrics["total_loss"]
    assert [row["train/step"] for row in logged["history"] if "train/step" in row] == [1, 2, 3, 4]
    assert sum("cl_bench_2/round/step" in row for row in logged["history"]) == len(second.record["curves"]["round"])
    assert logged["history"][-1]["afterwards"] == 1
    assert not list(Path("outputs").glob("*/wandb/*run-*"))


@pytest.mark.parametrize(("keys", "own_runs"), [({"project": "another"}, 1), ({"mode": "disabled"}, 0)])
def test_keys_that_ask_for_something_else_leave_the_users_run_alone(keys, own_runs):
    with wandb.init(mode="offline", dir=".") as own:
        result = online_run(wandb=keys)
        assert wandb.run is own
        assert "total_loss" not in own.summary
    assert len(list(result.folder.glob("wandb/offline-run-*"))) == own_runs
