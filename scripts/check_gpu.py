"""Checks every strategy on this machine's GPU against its CPU, and times the benchmark on both.

It makes up its data, ends within ten minutes, and exits with status 1 if a check fails.
Each figure is the mean gap between the cells of two accuracy matrices, in points.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from tabulate import tabulate
from torch import nn

from cl_bench import Strategy, run
from cl_bench.cli.build import factory
from cl_bench.cli.main import dispatch
from cl_bench.data import Dataset, from_arrays
from cl_bench.errors import TerminatedError
from cl_bench.metrics import Accuracy, Cost, Fairness, Forgetting, Metric, Stage
from cl_bench.models import MLP, Classifier
from cl_bench.results.record import read_record
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Step
from cl_bench.trained import Result
from cl_bench.training.devices import choose_accelerator, device_name
from timing.processes import NO_VIEWS
from timing.workloads import CORE, LARGE

CHOICES = Path(__file__).resolve().parent.parent / "conf" / "strategy"
N_TASKS = 3
PRECISIONS = {"cuda": ("bf16-mixed", "16-mixed"), "mps": ("bf16-mixed",), "cpu": ("bf16-mixed",)}
ON_TWO_DEVICES = ("naive", "replay", "ewc", "lwf", "derpp", "er_ace", "lora", "joint", "ridge")
BENCHMARK = CORE | {"cifar": LARGE["cifar"]}
# In points. Rounding differs between devices, and training magnifies it.
TOLERANCE = 5.0
MIXED_TOLERANCE = 10.0
# No check starts later, which leaves the last one a minute.
SECONDS = 540


def catalog() -> list[str]:
    """The strategies of conf/strategy that can run here."""
    names = sorted(path.stem for path in CHOICES.glob("*.yaml"))
    return [name for name in names if name != "avalanche" or find_spec("avalanche")]


def strategy_named(name: str) -> Strategy:
    return factory(yaml.safe_load((CHOICES / f"{name}.yaml").read_text()), name)()


def made_up_images(rows: int, shape: tuple[int, ...], n_classes: int) -> dict[str, np.ndarray]:
    """A pattern for each class, under noise."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % n_classes
    patterns = rng.integers(96, size=(n_classes, *shape), dtype=np.uint8)
    return {"x": patterns[y] + rng.integers(160, size=(rows, *shape), dtype=np.uint8), "y": y}


@cache
def small_dataset(rows: int) -> Dataset:
    groups = np.random.default_rng(1).choice(["a", "b"], rows, p=[0.7, 0.3])
    return from_arrays(made_up_images(rows, (12, 12), 2 * N_TASKS) | {"group": groups})


def small_convnet() -> nn.Module:
    """Without dropout, as each kind of device draws other random numbers."""
    convolution = [nn.Conv2d(1, 4, 3, stride=2, bias=False), nn.BatchNorm2d(4), nn.ReLU()]
    return nn.Sequential(*convolution, nn.Flatten(), nn.Linear(100, 32), nn.ReLU())


def stop_once(marks: str | None, place: str) -> None:
    """Send this process SIGTERM, unless a file in the folder `marks` says that it has stopped at that place."""
    if marks is not None and not Path(marks, f"{place}.stop").exists():
        Path(marks, f"{place}.stop").touch()
        os.kill(os.getpid(), signal.SIGTERM)


class StopBetweenTasks(Metric):
    """Stops a run as it evaluates a later task than the first, which takes it back to the boundary before."""

    def __init__(self, marks: str | None) -> None:
        self.marks = marks

    def measure(self, stage: Stage) -> None:
        if stage.index > 0:
            stop_once(self.marks, "between")


class StopWithinTasks(Strategy):
    """Stops a run within each phase of its last task."""

    def __init__(self, marks: str | None) -> None:
        self.marks = marks

    def after_update(self, model: Classifier, step: Step) -> None:
        if step.task.index == N_TASKS - 1:
            stop_once(self.marks, f"within-{step.phase}")


def with_stops(strategies: Sequence[Strategy], marks: str | None = None) -> list[Strategy]:
    takes_steps = all("closed_form" not in strategy.roles for strategy in strategies)
    return [*strategies, StopWithinTasks(marks)] if takes_steps else list(strategies)


def small_job(
    strategies: Sequence[Strategy],
    output_dir: Path,
    trainer: dict[str, Any],
    *,
    interrupted: bool = False,
    setting: str | None = None,
    model: Callable[[], nn.Module] = small_convnet,
    augment: bool = False,
    rows: int = 1800,
    steps: int = 40,
    train: dict[str, Any] | None = None,
    **options: Any,
) -> Callable[[], Result]:
    """Starts or resumes a run on three tasks of made-up images, by default in the hardest setting that it can do."""
    marks = str(output_dir) if interrupted else None
    setting = setting or ("class" if all(map(_can_do_without_task, strategies)) else "task")
    return partial(
        run,
        ClassSplit(small_dataset(rows), N_TASKS, setting=setting, augment=augment),
        with_stops(strategies, marks),
        model,
        # A run looks for a signal whenever it evaluates, at the latest.
        train={"steps": steps, "batch_size": 16, "eval_every": steps // 2, **(train or {})},
        trainer=trainer,
        metrics=[Accuracy(), Forgetting(), Fairness(), Cost(), StopBetweenTasks(marks)],
        wandb={"mode": "disabled"},
        **{"output_dir": output_dir, "resume": True, "figures": False, "quiet": True, **options},
    )


def small_run(strategies: Sequence[Strategy], folder: Path, trainer: dict[str, Any], **options: Any) -> Result:
    """That job, in a new folder within `folder`, resumed until it ends."""
    output_dir = Path(tempfile.mkdtemp(dir=folder))
    start = small_job(strategies, output_dir, trainer, **options)
    while True:
        marks = set(output_dir.glob("*.stop"))
        try:
            return start()
        except TerminatedError:
            if marks == set(output_dir.glob("*.stop")):
                raise  # The signal came from outside.


def _can_do_without_task(strategy: Strategy) -> bool:
    return "class" in strategy.settings and "task_identity" not in strategy.needs


def gap(first: Result, second: Result) -> float:
    """The mean gap between the cells of two runs' matrices, in points. Infinite if other cells are blank."""
    ours, theirs = (np.array(result.record["accuracy_matrix"], dtype=float) for result in (first, second))
    if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
        return np.inf
    return 100 * float(np.nanmean(np.abs(ours - theirs)))


class Checks:
    """Runs the checks, each of which gives a cell of a table, and keeps their failures."""

    accelerator: str
    folder: Path
    deadline: float
    failures: list[str]

    def __init__(self, accelerator: str, folder: Path) -> None:
        self.accelerator = accelerator
        self.folder = folder
        self.deadline = time.monotonic() + SECONDS
        self.failures = []

    def cell(self, label: str, measure: Callable[[], float], limit: float = np.inf) -> str:
        if time.monotonic() > self.deadline:
            self.failures.append(f"{label}: there was no time left.")
            return "NOT RUN"
        try:
            value = measure()
        except TerminatedError:
            raise
        except Exception:  # One fault must not hide the others.
            self.failures.append(f"{label}: {traceback.format_exc()}")
            return "ERROR"
        if value <= limit:
            return f"{value:.1f}"
        self.failures.append(f"{label}: {value:.1f} points from the CPU, and the limit is {limit}.")
        return f"{value:.1f} FAILED"

    def strategy(self, name: str) -> dict[str, str]:
        @cache
        def on_cpu() -> Result:
            return small_run([strategy_named(name)], self.folder, {"accelerator": "cpu"})

        def from_cpu(precision: str = "32-true", interrupted: bool = False) -> float:
            trainer = {"accelerator": self.accelerator, "precision": precision}
            return gap(on_cpu(), small_run([strategy_named(name)], self.folder, trainer, interrupted=interrupted))

        row = {"strategy": name, "32-true": self.cell(name, from_cpu, TOLERANCE)}
        row["resumed"] = self.cell(f"{name}, resumed", partial(from_cpu, interrupted=True), TOLERANCE)
        for precision in PRECISIONS[self.accelerator]:
            row[precision] = self.cell(f"{name}, {precision}", partial(from_cpu, precision), MIXED_TOLERANCE)
        return row

    def two_devices(self, name: str) -> str:
        def from_cpu() -> float:
            # Without BatchNorm, whose statistics would come from half of each batch.
            start = partial(small_run, [strategy_named(name)], self.folder, model=partial(MLP, [32]))
            return gap(start({"accelerator": "cpu"}), start({"accelerator": self.accelerator, "devices": 2}))

        return self.cell(f"{name}, two devices", from_cpu, TOLERANCE)

    def benchmark(self, rows: int) -> list[dict[str, str]]:
        """The workloads of benchmark.py, on images of the shapes of MNIST and of CIFAR-10."""
        data: Any = {
            "mnist": made_up_images(rows, (28, 28), 10),
            "cifar10": made_up_images(rows // 10, (32, 32, 3), 10),
        }
        for dataset, arrays in data.items():
            np.savez(self.folder / dataset, **arrays)
        table = []
        for name, work in BENCHMARK.items():
            command = [*work.overrides(), "dataset=npz", f"dataset.path={self.folder / work.dataset}.npz"]
            row = {"workload": name, "images": str(len(data[work.dataset]["y"]))}
            for accelerator in dict.fromkeys([self.accelerator, "cpu"]):
                measure = partial(self._seconds, [*command, f"trainer.accelerator={accelerator}"])
                row[f"{accelerator} s"] = self.cell(f"{name} on {accelerator}", measure)
            table.append(row)
        return table

    def _seconds(self, command: list[str]) -> float:
        output_dir = Path(tempfile.mkdtemp(dir=self.folder))
        dispatch([*command, *NO_VIEWS, "quiet=true", f"output_dir={output_dir}"])
        [folder] = output_dir.iterdir()
        return read_record(folder)["seconds"]["total"]


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accelerator", choices=list(PRECISIONS), help="default: the GPU; cpu tries out this script")
    parser.add_argument("--strategies", nargs="+", choices=catalog(), default=catalog(), metavar="NAME")
    parser.add_argument("--devices", type=int, choices=[1, 2], help="default: 2 if there are two GPUs")
    parser.add_argument("--images", type=int, default=70_000, help="of the benchmark; 0 leaves it out")
    arguments = parser.parse_args(words)
    accelerator = arguments.accelerator or choose_accelerator("auto")
    if accelerator == "cpu" and arguments.accelerator is None:
        parser.error("PyTorch finds no GPU. --accelerator cpu checks the CPU against itself.")
    devices = arguments.devices or (torch.cuda.device_count() if accelerator == "cuda" else 1)
    show = partial(tabulate, headers="keys", disable_numparse=True, stralign="right")
    print(f"{device_name(torch.device(accelerator))}, PyTorch {torch.__version__}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(accelerator, Path(folder))
        rows = [checks.strategy(name) for name in arguments.strategies]
        timings = checks.benchmark(arguments.images) if arguments.images else []
        for row in rows:
            if devices > 1 and row["strategy"] in ON_TWO_DEVICES:
                row["two devices"] = checks.two_devices(row["strategy"])
    for failure in checks.failures:
        print(failure, file=sys.stderr)
    print(f"\nPoints from the CPU's matrix: at most {TOLERANCE}, or {MIXED_TOLERANCE} in mixed precision.")
    print(show(rows), show(timings), f"{len(checks.failures)} checks failed.", sep="\n\n")
    return int(bool(checks.failures))


if __name__ == "__main__":
    sys.exit(main())
