import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from cl_bench import Strategy, run
from cl_bench.data import Dataset, Split
from cl_bench.models import MLP
from cl_bench.online.experiment import Experiment, OnlineSettings

ROOT = Path(__file__).resolve().parent.parent
SMALL = ["dataset=mnist_5k", "model.hidden=[32]", "figures=false", "budget.min_steps=null"]
SGD = partial(torch.optim.SGD, lr=0.1)


def quick_run(scenario, strategy, model=None, **options):
    """Without the default budget's floor, unless `train` is None."""
    if (train := options.get("train", {})) is not None:
        options["train"] = {"min_steps": 0, **train} if not {"epochs", "steps"} & train.keys() else train
    return run(
        scenario, strategy, MLP([32]) if model is None else model, **{"figures": False, "quiet": True, **options}
    )


def command(*arguments, **options):
    """The command line, in a process of its own."""
    words = [sys.executable, "-m", "cl_bench", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=600, **options)


def records(folder="outputs"):
    return [json.loads(path.read_text()) for path in sorted(Path(folder).rglob("results.json"))]


def numbered(class_sizes, test_size=10):
    """A data set whose every input is its own row number, in sorted classes."""

    def split(sizes):
        y = np.repeat(np.arange(len(sizes)), sizes)
        return Split(torch.arange(len(y), dtype=torch.float32)[:, None] / 1024, y)

    return Dataset("numbered", split(class_sizes), split([test_size] * len(class_sizes)), list(range(len(class_sizes))))


def row_numbers(x):
    return (x.flatten() * 1024).round().long().tolist()


def batchnorm_net():
    return nn.Sequential(
        nn.Conv2d(1, 4, 5, stride=3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.LazyLinear(32), nn.ReLU()
    )


def weights(result):
    return torch.cat([value.flatten().float() for value in result.model.state_dict().values()])


def same_state(first, second):
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same_state(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same_state, first, second))
    return first == second


class Spy(Strategy):
    """Keeps whatever `look(model, step)` returns after each step, and `at_end(model, task)` after each task."""

    transient = ("look", "at_end", "steps", "ends")

    def __init__(self, look=None, at_end=None):
        self.look, self.at_end, self.steps, self.ends = look, at_end, [], []

    def after_update(self, model, step):
        if self.look:
            self.steps.append(self.look(model, step))

    def end_task(self, model, task):
        if self.at_end:
            self.ends.append(self.at_end(model, task))


def read_offline_run(folder):
    """A real offline W&B run, read back by W&B's own tool."""
    [files] = Path(folder).glob("wandb/offline-run-*")
    words = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", files]
    entries = [json.loads(line) for line in subprocess.check_output(words, text=True).splitlines()]

    def of(kind):
        return [entry[kind] for entry in entries if entry["type"] == kind]

    return {
        "files": files / "files",
        "run": of("run")[0],
        "history": [entry["item"] for entry in of("history")],
        "summary": {key: value for entry in of("summary") for key, value in entry.get("update", {}).items()},
        "metrics": of("metric"),
        "artifacts": of("artifact"),
        "exit_code": of("exit")[0]["exit_code"],
    }


def play(stream, learner, detector=None, adaptation=None, seed=0, **settings):
    """An online run's sections, without a record. The objects are used as they are, so tests can look at them."""
    return Experiment(stream, learner, detector, adaptation, OnlineSettings(**settings), seed).run(lambda *_: None)
