"""Sweeps under `hydra/launcher=slurm`, with the real submitit and a stand-in for SLURM's commands."""

import os
import signal
import sys
from pathlib import Path

import pytest
from helpers import SMALL, command, quick_run, records, weights

from cl_bench import Strategy, load_run
from cl_bench.errors import TerminatedError
from cl_bench.scenarios import ClassSplit

pytest.importorskip("submitit")

# sbatch runs the script again if the job asked for it, or was killed, as SLURM does when a node fails.
SLURM = {
    "sbatch": """
        export SLURM_JOB_ID=7
        cp "$1" submitted.sh
        {
            while bash submitted.sh; [ $? = 137 ] || rm requeue; do :; done
            touch ended
        } >>job.log 2>&1 &
        echo "Submitted batch job 7"
    """,
    "srun": 'while [ "$2" != -u ]; do shift; done; "$@"',
    "scontrol": 'echo "$@" | tee requeue >>scontrol.log',
    "sacct": "echo 'JobID|State'; [ -e ended ] && echo '7|COMPLETED' || echo '7|RUNNING'",
}
# Each line of `signals.txt` is a task, a step, and what to send this process there, once.
SIGNALLED = """
import os, signal
from pathlib import Path
from cl_bench import Strategy

class Signalled(Strategy):
    def after_update(self, model, step):
        place = f"{step.task.index} {step.index} "
        with open("steps.log", "a") as log:
            print(place, file=log)
        first, _, rest = Path("signals.txt").read_text().partition("\\n")
        if first.startswith(place):
            Path("signals.txt").write_text(rest)
            for name in first.split()[2:]:
                os.kill(os.getpid(), signal.Signals[name])
"""
JOB = ["--config-dir", "plugin", "strategy=signalled", *SMALL, "scenario.tasks=[2,2,2]", "train.steps=20", "threads=1"]
ONLINE = ["online", "rounds=50", "figures=false"]


@pytest.fixture(autouse=True)
def slurm(monkeypatch):
    Path("bin").mkdir()
    for name, script in SLURM.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")


def test_a_job_that_is_preempted_and_then_killed_continues_its_own_run(cli, monkeypatch):
    Path("plugin/strategy").mkdir(parents=True)
    Path("plugin/strategy/signalled.yaml").write_text("# @package strategy.signalled\n_target_: signalled.Signalled\n")
    Path("plugin/signalled.py").write_text(SIGNALLED)
    monkeypatch.delitem(sys.modules, "signalled", raising=False)
    Path("signals.txt").write_text("")
    assert cli(*JOB)[0] == 0
    [unbroken] = Path("outputs").glob("*-seed0-*")
    steps = Path("steps.log").read_text().splitlines()
    Path("steps.log").unlink()

    Path("signals.txt").write_text("0 0 SIGTERM\n1 0 SIGTERM SIGUSR2\n2 0 SIGKILL\n")
    done = command("-m", *JOB, "hydra/launcher=slurm")
    assert done.returncode == 0, done.stderr + Path("job.log").read_text()
    assert Path("scontrol.log").read_text() == "requeue 7\n"
    assert "#SBATCH --requeue" in Path("submitted.sh").read_text()
    # Only the step that SIGKILL cut short is taken twice.
    assert sorted(Path("steps.log").read_text().splitlines()) == sorted([*steps, "2 0 "])
    [broken] = set(Path("outputs").glob("*-seed0-*")) - {unbroken}
    assert len(load_run(broken).record["resumed"]) == 3
    assert [record["status"] for record in records()] == ["finished"] * 2
    assert weights(load_run(broken)).equal(weights(load_run(unbroken)))


def test_a_job_that_has_used_up_its_requeues_fails_with_advice():
    Path("late.py").write_text(
        "import os, signal\n"
        "from cl_bench.online.streams import GuessingGame\n"
        "class Late(GuessingGame):\n"
        "    def draw(self, times): os.kill(os.getpid(), signal.SIGUSR2)\n"
    )
    limits = ["hydra.launcher.timeout_min=1", "hydra.launcher.max_num_timeout=1"]
    done = command(*ONLINE, "-m", "stream._target_=late.Late", "hydra/launcher=slurm", *limits)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "Raise hydra.launcher.timeout_min or max_num_timeout" in done.stderr
    [record] = records()
    assert (record["status"], len(record["resumed"])) == ("failed", 1)


def test_a_sweep_folder_that_is_used_again_lends_nothing_to_the_next_sweep(cli):
    pytest.importorskip("optuna")
    search = [*ONLINE, "-m", "hydra/sweeper=optuna", "learner=ogd", "seed=choice(0)", "hydra.sweep.dir=fixed"]
    assert cli(*search, "hydra.sweeper.n_trials=2")[0] == 0
    assert cli(*search, "hydra.sweeper.n_trials=1")[0] == 0
    assert len(records()) == 3


def test_a_refused_submission_is_one_message(cli):
    Path("bin/sbatch").write_text("#!/bin/bash\necho 'invalid partition' >&2; exit 1\n")
    status, _, error = cli(*ONLINE, "-m", "hydra/launcher=slurm")
    assert status == 1
    assert "error: hydra/launcher=slurm stopped the sweep: invalid partition" in error


def test_a_repeated_sigterm_still_leaves_a_checkpoint(digits):
    class Twice(Strategy):
        def after_update(self, model, step):
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(TerminatedError):
        quick_run(ClassSplit(digits), Twice(), train={"steps": 50})
    assert len(list(Path("outputs").glob("*/checkpoint-within-task.pt"))) == 1
