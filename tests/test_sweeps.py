import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, SMALL, command, read_offline_run, records

from cl_bench.cli.gpus import assign_gpus

PLUGIN = ["--config-dir", ROOT / "examples/my_method", "strategy=feature_anchor"]


def matrices(folder):
    return {(record["strategy"], record["seed"]): record["accuracy_matrix"] for record in records(folder)}


def plain_matrices(cli, *arguments):
    for seed in (0, 1):
        assert cli(*arguments, *SMALL, f"seed={seed}", "threads=1", "output_dir=plain")[0] == 0
    return matrices("plain")


@pytest.fixture
def faulty_plugin():
    Path("plugin/strategy").mkdir(parents=True)
    Path("plugin/strategy/faulty.yaml").write_text(
        "# @package strategy.faulty\n_target_: faulty.Faulty\nseed: ${seed}\n"
    )
    Path("plugin/faulty.py").write_text(
        "import os\n"
        "from cl_bench import Strategy\n"
        "class Faulty(Strategy):\n"
        "    def __init__(self, seed): self.seed = seed\n"
        "    def end_task(self, model, task):\n"
        "        if self.seed == 1: raise RuntimeError('forced')\n"
        "        if self.seed == 3: os.kill(os.getpid(), 9)\n"
    )
    return ["--config-dir", "plugin", "strategy=faulty"]


@pytest.fixture
def looking():
    """A sweep whose job adds to `seen.txt` the GPUs that it can see."""
    Path("looking.py").write_text(
        "import os\n"
        "from cl_bench.online.streams import GuessingGame\n"
        "def game(targets):\n"
        "    with open('seen.txt', 'a') as file: print(repr(os.environ.get('CUDA_VISIBLE_DEVICES')), file=file)\n"
        "    return GuessingGame()\n"
    )
    return ["online", "-m", "stream._target_=looking.game", "rounds=9", "figures=false", "output_dir=looks"]


def test_a_sweep_equals_plain_runs_prints_the_comparison_and_resumes(cli):
    sweep = ["-m", "strategy=naive,replay", "seed=range(2)", *SMALL, "threads=1", "resume=true"]
    done = command(*sweep)
    assert (done.returncode, done.stderr) == (0, "")
    assert "[4/4]" in done.stdout
    assert "p (Holm)" in done.stdout
    assert plain_matrices(cli, "strategy=replay").items() <= matrices("outputs").items()
    before = records()
    assert command(*sweep).stdout.splitlines()[4:] == done.stdout.splitlines()[4:]
    assert records() == before


def test_failed_jobs_are_recorded_and_the_others_finish(faulty_plugin):
    done = command("-m", *faulty_plugin, "seed=range(5)", *SMALL, "wandb.mode=offline")
    assert done.returncode == 1
    assert "2 of 5 jobs failed" in done.stderr
    assert "RuntimeError: forced" in done.stdout
    assert "worker was killed" in done.stdout
    assert "wandb sync" in done.stdout
    ended = {record["seed"]: record["status"] for record in records() if record["status"] != "running"}
    assert ended == {0: "finished", 1: "failed", 2: "finished", 3: "failed", 4: "finished"}
    logged = [read_offline_run(next(Path("outputs").glob(f"*-seed{seed}-*"))) for seed in range(3)]
    assert [run["exit_code"] for run in logged] == [0, 1, 0]
    assert len({run["run"]["run_id"] for run in logged}) == 3
    assert (
        max(record["environment"].get("threads", 1) for record in records()) * min(5, os.cpu_count()) <= os.cpu_count()
    )


def test_a_bad_value_stops_a_sweep_before_it_starts():
    done = command("-m", "train.epochs=1,0", *SMALL)
    assert (done.returncode, records()) == (1, [])
    assert "train.epochs=0" in done.stderr


def test_sigterm_stops_the_workers_and_leaves_their_runs_resumable():
    words = [sys.executable, "-m", "cl_bench", "-m", "seed=range(4)", "train.epochs=10000", "workers=2", *SMALL]
    with subprocess.Popen([*words, "train.checkpoint_seconds=0.2"], stderr=subprocess.PIPE, text=True) as sweep:
        while len(list(Path("outputs").glob("*/checkpoint-within-task.pt"))) < 2 and sweep.poll() is None:
            time.sleep(0.05)
        sweep.send_signal(signal.SIGTERM)
        assert "Traceback" not in sweep.communicate(timeout=60)[1]
    assert sweep.returncode == 143
    assert [record["error"] for record in records()] == [
        "Stopped by SIGTERM. The same command with resume=true continues."
    ] * 2


@pytest.mark.parametrize(
    ("trainers", "gpus", "expected"),
    [
        ([{"devices": 1}], 4, (4, True)),
        ([{"devices": [0]}, {"devices": [0]}], 4, (1, False)),
        ([{"devices": [1]}, {"devices": [3]}], 4, (2, False)),
        ([{"devices": 1, "accelerator": "cpu"}], 4, (0, False)),
        ([{"devices": 1}], 0, (0, False)),
    ],
)
def test_workers_keep_to_the_gpus_that_the_jobs_name(trainers, gpus, expected):
    assert assign_gpus(trainers, gpus) == expected


def test_submitit(cli):
    pytest.importorskip("submitit")
    done = command("-m", *PLUGIN, "seed=0,1", *SMALL, "threads=1", "hydra/launcher=submitit_local")
    assert done.returncode == 0, done.stderr
    assert "feature_anchor" in done.stdout
    assert matrices("outputs") == plain_matrices(cli, *PLUGIN)


def test_submitits_local_jobs_keep_to_the_gpus_of_the_process_that_starts_them(cli, looking, monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert cli(*looking, "hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=1")[0] == 0
    assert Path("seen.txt").read_text() == "'5'\n"


def test_the_slurm_config_composes(cli):
    pytest.importorskip("submitit")
    assert "SlurmLauncher" in cli("hydra/launcher=slurm", "--cfg", "hydra", "--package", "hydra.launcher")[1]


def test_a_two_node_ray_cluster_whose_jobs_see_only_the_gpus_that_they_were_given(cli, looking):
    pytest.importorskip("ray")
    # Ray looks for cloud services by itself, so it runs in a network that has only loopback.
    isolated = ["unshare", "--net", "--map-root-user"]
    if sys.platform != "linux" or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace")
    sweeps = [["-m", *PLUGIN, "seed=0,1", *SMALL], looking, [*looking, "hydra.launcher.ray.remote.num_gpus=1"]]
    commands = [shlex.join(map(str, [*words, "hydra/launcher=ray_cluster"])) for words in sweeps]
    script = Path(__file__).with_name("on_ray_cluster.py")
    done = subprocess.run([*isolated, sys.executable, script, *commands], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "nodes: 2" in done.stdout
    assert Path("seen.txt").read_text().split() == ["''", "'0'"]
    assert matrices("outputs") == plain_matrices(cli, *PLUGIN)


def test_optuna_tunes_on_validation_data_only(cli):
    pytest.importorskip("optuna")
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=10", "hydra.sweeper.sampler.seed=0", *SMALL]
    search += ["optimizer=sgd", "optimizer.lr=choice(1e-6,0.1,1e9)"]
    status, _, error = cli(*search)
    assert (status, records()) == (1, [])
    assert "must not see the test set" in error
    _, out, error = cli(*search, "scenario.validation=0.2")
    assert {record["config"]["optimizer"]["lr"] for record in records()} == {1e-6, 0.1, 1e9}
    assert {record["evaluated_on"] for record in records()} == {"validation"}
    results = max(Path("outputs").rglob("optimization_results.yaml"))
    assert yaml.safe_load(results.read_text())["best_params"] == {"optimizer.lr": 0.1}
    assert "optimizer.lr: 0.1" in out


def test_optuna_keeps_a_study_in_sqlite_and_continues_it(cli):
    optuna = pytest.importorskip("optuna")
    search = ["online", "-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.study_name=mine"]
    search += [
        "stream=concept_drift",
        "learner=logistic",
        "learner.step=interval(0.01,1)",
        "rounds=50",
        "figures=false",
    ]
    for _ in range(2):
        assert cli(*search, "hydra.sweeper.storage=sqlite:///study.db")[0] == 0
    trials = optuna.load_study("mine", "sqlite:///study.db").trials
    assert sorted(trial.value for trial in trials) == sorted(record["metrics"]["total_loss"] for record in records())
    assert len(trials) == 4
    status, _, error = cli(*search, "hydra.sweeper.storage=sqlite:///absent/study.db")
    assert (status, "hydra/sweeper=optuna stopped the sweep" in error, "unable to open" in error) == (1, True, True)


def test_sigterm_ends_a_search_as_it_does_a_run(cli):
    pytest.importorskip("optuna")
    Path("stopped.py").write_text(
        "import signal\n"
        "from cl_bench import Strategy\n"
        "class Stopped(Strategy):\n"
        "    def after_update(self, model, step): signal.raise_signal(signal.SIGTERM)\n"
    )
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=1", "scenario.validation=0.2", *SMALL]
    status, _, _ = cli(*search, "optimizer.lr=interval(0.001,0.01)", "strategy.naive._target_=stopped.Stopped")
    assert (status, len(records())) == (143, 1)


def test_a_mistyped_objective_is_refused_before_any_trial(cli):
    pytest.importorskip("optuna")
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=5", "scenario.validation=0.2", *SMALL]
    status, _, error = cli(*search, "optimizer.lr=interval(0.001,0.01)", "objective=acuracy")
    assert (status, len(records()), "objective=acuracy is not among" in error) == (1, 0, True)
