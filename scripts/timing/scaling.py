"""`python -m timing.scaling`: whether the time per step stays flat as tasks, memory and data grow."""

import json
import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from cl_bench import run
from cl_bench.data import Split, mnist
from cl_bench.models import MLP
from cl_bench.scenarios import ClassSplit, Permuted, Scenario
from cl_bench.strategies import EWC, LoRA, Naive, Replay, Strategy


def timed(case: str, scenario: Scenario, strategy: Strategy, **train: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"output_dir": folder, "quiet": True, "figures": False, "wandb": {"mode": "disabled"}}
        optimizer = partial(torch.optim.Adam, fused=True)
        train = train if "steps" in train else {"epochs": 1, **train}
        record = run(scenario, strategy, MLP([100, 100]), optimizer=optimizer, train=train, **options).record
    seconds = record["seconds"]
    per_step = 1000 * seconds["train"] / record["metrics"]["steps"]
    return {
        "case": case,
        "ms per step": per_step,
        "other s": seconds["total"] - seconds["train"] - seconds["eval"],
        "total s": seconds["total"],
    }


def main() -> None:
    digits, rows = mnist(), []
    few_tests = replace(digits, test=Split(digits.test.x[:200], digits.test.y[:200]))
    tenfold = replace(digits, train=Split(digits.train.x[:].repeat(10, 1, 1, 1), np.tile(digits.train.y, 10)))
    timed("warm-up", ClassSplit(digits), Naive())
    cases: list[tuple[Strategy, str]] = [(EWC(10), "task"), (Replay(), "domain"), (Replay(), "task"), (LoRA(), "task")]
    for strategy, setting in cases:
        for tasks in (5, 100):
            scenario = Permuted(few_tests, tasks, setting=setting, samples_per_task=6400)
            rows.append(timed(f"{strategy.name}, {tasks} tasks, {setting} setting", scenario, strategy))
    for capacity in (500, 50_000):
        rows.append(
            timed(
                f"replay, memory of {capacity:,}", ClassSplit(digits, setting="class"), Replay(capacity), batch_size=32
            )
        )
    for name, dataset in [("MNIST", digits), ("ten times MNIST", tenfold)]:
        rows.append(timed(f"replay on {name}", ClassSplit(dataset, setting="class"), Replay()))
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
