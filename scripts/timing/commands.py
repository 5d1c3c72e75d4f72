"""Whole commands, as a user waits for them."""

import json
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from timing.processes import NO_VIEWS, Timing, cl_bench, median, python

Rows = list[dict[str, Any]]
_FROM_PYTHON = """
from cl_bench import data, models, run, scenarios, strategies
scenario = scenarios.ClassSplit(data.{dataset}())
views = dict(output_dir={folder!r}, figures=False, wandb=dict(mode="disabled"))
run(scenario, strategies.Replay(), models.{model}, train=dict(epochs=1), **views)
"""


def overheads(repeats: int) -> Rows:
    small = ["dataset=mnist_5k", "strategy=ewc", "train.epochs=1"]
    cases = {
        "import Lightning": lambda: python("-c", "import pytorch_lightning"),
        "--help": lambda: python("-m", "cl_bench", "--help"),
        "one step on mnist_5k": lambda: cl_bench("dataset=mnist_5k", "scenario.tasks=1", "train.steps=1", *NO_VIEWS),
        "EWC on mnist_5k": lambda: cl_bench(*small, *NO_VIEWS),
        "the same, with offline W&B and figures": lambda: cl_bench(*small, "wandb.mode=offline"),
        "EWC on full MNIST, with both": lambda: cl_bench("strategy=ewc", "train.epochs=1", "wandb.mode=offline"),
        "joint on 20 rotations": lambda: cl_bench(
            "strategy=joint", "scenario=rotated_mnist", "scenario.tasks=20", "train.steps=20", *NO_VIEWS
        ),
        "EWC on 20 rotations": lambda: cl_bench(
            "strategy=ewc",
            "scenario=rotated_mnist",
            "scenario.tasks=20",
            "train.steps=1",
            "strategy.ewc.samples=2000",
            *NO_VIEWS,
        ),
    }
    rounds = [
        {name: case() for name, case in cases.items() if turn == 0 or "rotations" not in name}
        for turn in range(repeats)
    ]
    by_case = {name: [timings[name] for timings in rounds if name in timings] for name in cases}
    return [
        {"case": name, "process s": median(found, "process"), "peak MB": round(median(found, "megabytes"))}
        for name, found in by_case.items()
    ]


def interfaces(repeats: int) -> Rows:
    """Small is replay with an MLP on mnist_5k, and large with a CNN on Fashion-MNIST."""

    def seconds(command: Callable[..., Timing], *arguments: str) -> float:
        return statistics.median(command(*arguments).process for _ in range(repeats))

    program, sizes = partial(python, "-m", "cl_bench"), {}
    for size, dataset, model, n_runs, rounds in [
        ("small s", "mnist_5k", "MLP", 10, 2_000),
        ("large s", "fashion_mnist", "CNN", 1_000, 100_000),
    ]:
        job = ["strategy=replay", f"dataset={dataset}", f"model={model.lower()}", "train.epochs=1"]
        online = ["online", "stream=concept_drift", "learner=logistic", "detector=cusum", f"rounds={rounds}"]
        with tempfile.TemporaryDirectory() as folder:
            script = _FROM_PYTHON.format(dataset=dataset, model=model, folder=folder)
            from_python = seconds(python, "-c", script)
            runs = str(_copies(next(Path(folder).glob("*/results.json")), n_runs))
            sizes[size] = {
                "command line": seconds(cl_bench, *job, *NO_VIEWS),
                "the same, with offline W&B and figures": seconds(cl_bench, *job, "wandb.mode=offline"),
                "the same from Python, with neither": from_python,
                "a sweep of 4 seeds, with neither": seconds(cl_bench, "-m", "seed=range(4)", *job, *NO_VIEWS),
                "compare, 10 and 1,000 runs": seconds(program, "compare", runs),
                "the same, with --html": seconds(program, "compare", runs, "--html", f"{folder}/page.html"),
                "online, 20 repeats of 2,000 and 100,000 rounds": seconds(cl_bench, *online, *NO_VIEWS),
                "online, with offline W&B and figures": seconds(cl_bench, *online, "wandb.mode=offline"),
            }
    return [{"case": case, **{size: found[case] for size, found in sizes.items()}} for case in sizes["small s"]]


def _copies(path: Path, count: int) -> Path:
    """A folder of that many records, as ten seeds each of several learning rates."""
    record, folder = json.loads(path.read_bytes()), path.parent.parent / "copies"
    for number in range(count):
        record["seed"], record["config"]["optimizer"]["lr"] = number % 10, 1e-3 * (1 + number // 10)
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / path.name).write_text(json.dumps(record))
    return folder
