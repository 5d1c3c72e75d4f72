import json
import os
import pty
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SMALL, records
from PIL import Image

from cl_bench.online.experiment import OnlineSettings
from cl_bench.results.config_keys import ONLINE_SETTINGS


def test_the_main_job(cli):
    status, out, error = cli("strategy=ewc", "scenario=split_mnist", "dataset=mnist_5k")
    assert (status, error) == (0, "")
    assert "Task-incremental: at test time the model is told which task" in out
    [path] = Path("outputs").glob("*/results.json")
    record = json.loads(path.read_text(), parse_constant=pytest.fail)
    names = {key: record[key] for key in ("format", "status", "scenario", "setting", "dataset", "strategy", "seed")}
    assert list(names.values()) == [1, "finished", "split_mnist", "task", "mnist_5k", "ewc", 0]
    assert record["tasks"][0] == {
        "name": "0, 1",
        "classes": [0, 1],
        "train_samples": 800,
        "test_samples": 200,
        "steps": 100,
    }
    assert record["metrics"]["average_accuracy"] == pytest.approx(np.array(record["accuracy_matrix"])[:, -1].mean())
    assert record["metrics"]["memory_bytes"] == 3827280
    assert record["seconds"]["total"] > record["seconds"]["train"] + record["seconds"]["eval"] > 0
    assert f"{100 * record['accuracy_matrix'][1][4]:.2f}" in out
    for name in ("accuracy_matrix", "task_curves", "groups", "gaps"):
        assert np.asarray(Image.open(path.parent / f"{name}.png")).std() > 10


def test_ewc_reaches_98_percent_on_full_mnist(cli, real_data):
    real_data("MNIST")
    assert cli("strategy=ewc", "scenario=split_mnist", "figures=false")[0] == 0
    assert records()[0]["metrics"]["average_accuracy"] >= 0.98


def test_split_cifar_on_real_images(cli, real_data):
    data = ["dataset=npz", f"dataset.path={real_data('cifar10_7k.npz')}", "model=cnn", "figures=false"]
    assert cli("scenario=split_cifar", "strategy=replay", "train.epochs=1", *data)[0] == 0
    [record] = records()
    assert (record["scenario"], record["config"]["scenario"]["augment"]) == ("split_cifar10", True)
    assert record["metrics"]["average_accuracy"] > 0.65


def test_provenance(cli, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "a-secret-key")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    Path("notes.txt").write_text("one")
    for words in (["init", "-q"], ["add", "notes.txt"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    Path("notes.txt").write_text("two")
    cli("strategy=[replay,ewc]", *SMALL, "threads=1")
    [record] = records()
    environment = record["environment"]
    typed = "'strategy=[replay,ewc]' dataset=mnist_5k 'model.hidden=[32]' figures=false budget.min_steps=null threads=1"
    assert environment["command"] == f"python -m cl_bench {typed}"
    assert environment["git"] == {
        "commit": subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip(),
        "dirty": True,
    }
    assert (record["strategy"], environment["threads"], len(environment["data_fingerprint"])) == ("replay+ewc", 1, 32)
    assert environment["packages"]["torch"]
    assert "a-secret-key" not in json.dumps(record)


def test_two_runs_never_share_a_folder(cli):
    for _ in range(3):
        cli(*SMALL, "scenario.tasks=1", "train.steps=1")
    assert len({record["id"] for record in records()}) == 3


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        (["train.steps=3"], 3),
        (["train.epochs=2"], 14),
        (["experiment=vandeven2022_split_mnist", "train.epochs=1"], 7),
        (["experiment=vandeven2022_split_mnist", "train.steps=2"], 2),
    ],
)
def test_the_command_line_overrides_the_default_budget(cli, arguments, steps):
    assert cli(*SMALL, *arguments)[0] == 0
    assert records()[0]["tasks"][0]["steps"] == steps


def test_an_experiment_brings_the_papers_settings_for_the_chosen_strategy_alone(cli):
    cli(
        *SMALL,
        "experiment=vandeven2022_split_mnist",
        "strategy=ewc",
        "scenario.setting=domain",
        "train.steps=1",
        "output_dir=a",
    )
    cli(*SMALL, "experiment=buzzega2020_split_mnist", "strategy=replay", "train.steps=1", "output_dir=b")
    assert {name: node["strength"] for name, node in records("a")[0]["config"]["strategy"].items()} == {"ewc": 1e10}
    assert records("b")[0]["config"]["optimizer"]["lr"] == 0.1


def test_paths_need_no_quotes_for_hydra(cli):
    assert cli(*SMALL, "train.steps=1", "output_dir=José's données (1)/a=b")[0] == 0
    assert len(records("José's données (1)/a=b")) == 1


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "adagrad"])
def test_every_optimizer_learns_under_a_callback_from_the_config(cli, optimizer):
    stopping = "{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:train_loss,min_delta:9,patience:3}"
    assert (
        cli(
            *SMALL,
            f"optimizer={optimizer}",
            "scenario.tasks=[2,2]",
            "train.epochs=9",
            f"trainer.callbacks=[{stopping}]",
        )[0]
        == 0
    )
    assert (records()[0]["metrics"]["steps"], records()[0]["metrics"]["plasticity"] > 0.8) == (56, True)


def test_metrics_are_chosen(cli):
    cli(*SMALL, "metrics=[forgetting]")
    assert set(records()[0]["metrics"]) == {"forgetting", "backward_transfer", "forward_transfer"}


def test_names_stay_text_in_figures_and_paths(cli):
    labels = np.array(["$\\frac{$", "<b>", "0.10", "é"] * 20)
    np.savez("a${b} c.npz", x=np.random.default_rng(0).random((80, 4)), y=labels)
    status, out, error = cli(
        "scenario=split", "scenario.tasks=2", "dataset=npz", r"dataset.path='a\${b} c.npz'", "train.eval_every=1"
    )
    assert (status, error) == (0, "")
    assert "\n0.10 " in out
    assert len(list(Path("outputs").glob("*/*.png"))) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["strategy=ewx"], "There is no strategy named 'ewx'. Did you mean ewc?"),
        (["scenario=Split_MNIST"], "Did you mean split_mnist?"),
        (["metrics=[accuracy,nope]"], "no metrics named 'nope'"),
        (["train.epoch=1"], "There is no key train.epoch."),
        (["strategy.ewc.strength=1"], "Is strategy=ewc chosen?"),
        (["experiment=buzzega2020_split_mnist", "strategy.der.alpha=2"], "strategy=der is not chosen"),
        (["train.epochs=-1"], "train.epochs=-1: Input should be greater than 0"),
        (["train.epochs=1", "train.steps=1"], "not both"),
        (["seed=one"], "seed='one'"),
        (["scenario.setting=klass"], "'task', 'domain' or 'class'"),
        (["wandb.mode=maybe"], "wandb.mode='maybe'"),
        (["strategy=ewc", "strategy.ewc.strength=-1"], "strength=-1"),
        (["strategy=ewc", "strategy.ewc.strength=nan"], "finite"),
        (["strategy=replay", "strategy.replay.memory=lifo"], "memory='lifo'"),
        (["strategy=replay", "+strategy.replay.size=3"], "size=3"),
        (["model.hidden=[0]"], "hidden=0"),
        (["optimizer.lr=fast"], "optimizer"),
        (["optimizer=sgd", "optimizer.lr=1e30"], "in task 1 at step"),
        (["strategy=[lora,replay]"], "cannot be combined"),
        (["strategy=ewc", "scenario=blurry"], "ewc needs task boundaries"),
        (["strategy=naive,ewc"], "--multirun"),
        (["strategy=[ewc"], "[ewc"),
        (["ewc"], "ewc"),
        (["dataset=npz"], "needs dataset.path"),
        (["dataset=npz", "dataset.path=absent.npz"], "absent.npz does not exist"),
        (["dataset=mnist", "download=false", "data_dir=empty"], "dataset=mnist_5k works now"),
        (["output_dir=/dev/null/runs"], "Check output_dir"),
        (["trainer.callbacks=[{_target_:pytorch_lightning.callbacks.LearningRateMonitor}]"], "no logger"),
        (["+trainer.num_nodes=2"], "torchrun"),
        (["+trainer.nonsense=2"], "nonsense"),
        (["model._target_=no.such.Model"], "no.such.Model"),
        (["--config-dir", "absent"], "does not exist"),
        (["resume=absent"], "Cannot read"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, message):
    status, _, error = cli(*SMALL, *arguments)
    assert status == 1
    assert error.startswith("error: ")
    assert error.count("\n") == 1
    assert message in error


@pytest.mark.parametrize("arguments", [["--help"], ["strategy=nope"], ["train.epochs=0"], ["compare", "."]])
def test_quick_answers_never_import_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cl_bench", *arguments], capture_output=True, text=True
    )
    assert "cl_bench.cli" in done.stderr
    assert " torch\n" not in done.stderr
    assert "Traceback" not in done.stderr


def test_list_describes_every_choice(cli):
    status, out, _ = cli("list")
    lines = {line.split()[0]: " ".join(line.split()) for line in out.splitlines() if line.startswith("  ")}
    assert status == 0
    assert lines.keys() == {path.stem for path in ROOT.glob("conf/*/*.yaml")}
    assert lines["ewc"].startswith("ewc task, domain, class; needs boundaries Elastic weight")
    assert lines["blurry"].startswith("blurry class, domain A class split")
    assert "cannot be imported" not in out


def test_a_terminal_gets_a_progress_bar():
    leader, follower = pty.openpty()
    os.set_blocking(leader, False)
    words = [sys.executable, "-m", "cl_bench", *SMALL, "scenario.tasks=1", "metrics=[accuracy]"]
    subprocess.run(
        words,
        stdout=subprocess.DEVNULL,
        stderr=follower,
        check=True,
        env={**os.environ, "TQDM_NCOLS": "80", "TQDM_NROWS": "24"},
    )
    assert "task 1/1" in os.read(leader, 10000).decode()


def test_a_setting_that_the_data_decides_gets_that_settings_tuned_values(cli):
    np.savez("own", x=np.random.default_rng(0).normal(size=(80, 3)), y=np.arange(80) % 4, task=np.arange(80) % 4 // 2)
    job = ["scenario=given", "dataset=npz", "dataset.path=own.npz", "strategy=si", "figures=false"]
    for setting in ("null", "class", "task"):
        assert cli(*job, f"scenario.setting={setting}", f"output_dir=in_{setting}")[0] == 0
    inferred, typed, other = (records(f"in_{name}")[0]["config"]["strategy"] for name in ("null", "class", "task"))
    assert inferred == typed != other


def test_three_rotations_are_drawn_like_any_other_number(cli):
    assert cli("scenario=rotated_mnist", "scenario.tasks=3", "train.steps=1", *SMALL)[0] == 0
    assert [task["name"] for task in records()[0]["tasks"]] != ["0°", "90°", "180°"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["stream=experts"], "python -m cl_bench online stream="),
        (["online", "-m", "rounds=0", "seed=0,1"], "rounds=0"),
        (["-m", "seed=0,1", "wandb.mode=online", *SMALL], "no key is configured"),
    ],
)
def test_a_command_that_cannot_work_leaves_no_runs(cli, words, advice):
    status, _, error = cli(*words)
    assert (status, advice in error, list(Path().glob("outputs/*-seed*"))) == (1, True, [])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["lr=0.1"], "Did you mean optimizer.lr?"),
        (["+lr=0.1"], "no effect, as nothing in this track reads it. Did you mean optimizer.lr?"),
        (["-m", "+epochs=1,2"], "Did you mean train.epochs?"),
        (["+stream=experts"], "stream would have no effect"),
        (["online", "+strategy=ewc"], "strategy would have no effect"),
        (["online", "stream=table", "decimals=comma"], "There is no key decimals"),
        (["dataset=table", "encoding=cp1252"], "Did you mean dataset.encoding?"),
        (["strategy=ewc", "strategy.ewc.lambda=1"], "strategy.ewc has the keys strength, fisher"),
        (["strategy.ewc.strength=1"], "Is strategy=ewc chosen?"),
        (["strategy=ewc", "+strategy.strength=1"], "Did you mean strategy.ewc.strength?"),
        (["strategy=[replay,", "ewc]"], "without spaces"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused_with_advice(cli, words, advice):
    status, _, error = cli(*words)
    assert (status, records()) == (1, [])
    assert advice in error


def test_a_new_key_may_feed_an_interpolation(cli):
    status, out, _ = cli("+rate=0.01", "optimizer.lr=${rate}", *SMALL)
    assert (status, records()[0]["config"]["optimizer"]["lr"]) == (0, 0.01)
    assert "at most 7 training steps" in out


def test_a_copied_yaml_must_take_its_own_name(cli):
    Path("mine/strategy").mkdir(parents=True)
    Path("mine/strategy/copy.yaml").write_text((ROOT / "conf/strategy/ewc.yaml").read_text())
    assert "Make that strategy.copy" in cli("--config-dir", "mine", "strategy=copy")[2]


def test_the_version_is_cl_benchs(cli):
    assert cli("--version")[1] == f"cl_bench {metadata.version('cl-bench')}\n"


@pytest.mark.parametrize("words", [[], ["-m", "seed=0,1"], ["--cfg", "job"]])
def test_a_caller_finds_its_arguments_and_environment_as_it_left_them(words):
    code = (
        "import os, sys\n"
        "import threadpoolctl\n"  # It sets a variable of its own as it is imported.
        "from cl_bench.cli.main import dispatch\n"
        "before = list(sys.argv), dict(os.environ)\n"
        f"dispatch({['online', *words, 'rounds=9', 'figures=false']})\n"
        "assert (sys.argv, dict(os.environ)) == before\n"
    )
    subprocess.run([sys.executable, "-c", code, "--the-callers-own"], check=True)


def test_a_config_may_make_the_command_a_sweep(cli):
    Path("mine/adaptation").mkdir(parents=True)
    Path("mine/adaptation/seeds.yaml").write_text(
        "# @package _global_\nhydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: 3,4\n"
    )
    status, out, _ = cli("online", "--config-dir", "mine", "adaptation=seeds", "rounds=9", "figures=false")
    assert (status, "[2/2]" in out, [record["seed"] for record in records()]) == (0, True, [3, 4])


def test_a_new_key_is_not_excused_by_the_name_of_another(cli):
    status, _, error = cli("online", "+round=9", "+round_count=9", "rounds=${round_count}")
    assert (status, "round would have no effect" in error) == (1, True)


def test_the_listed_online_keys_are_the_settings():
    assert tuple(OnlineSettings.model_fields) == ONLINE_SETTINGS


def test_a_sweep_over_nothing_runs_nothing(cli):
    assert (cli("online", "-m", "seed=range(0)")[0], records()) == (0, [])
