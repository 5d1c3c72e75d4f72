"""Times cl_bench, Avalanche and a bare PyTorch loop side by side, on the same work. Run it on a quiet machine.

Needs the avalanche extra, and full MNIST in CL_BENCH_DATA_DIR or the cache folder.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from cl_bench.results.record import read_record
from timing.workloads import CORE, LARGE, METHODS, RAW, WORKLOADS

HERE = Path(__file__).resolve().parent
SELF_TIMED = ("online", "scaling", "loading")
NO_VIEWS = ["figures=false", "wandb.mode=disabled"]


@dataclass
class Timing:
    process: float
    megabytes: float
    printed: str
    after_imports: float = 0.0
    accuracy: float = 0.0


def python(*arguments: str) -> Timing:
    search_path = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], stdout=out, stderr=errors, env={**os.environ, "PYTHONPATH": search_path}
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        out.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"python {' '.join(arguments)} failed:\n{errors.read()}")
        return Timing(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), out.read())


def cl_bench(*overrides: str) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        timing = python("-m", "cl_bench", *overrides, f"output_dir={folder}")
        record = read_record(max(Path(folder).glob("*/results.json")).parent)
    timing.after_imports, timing.accuracy = record["seconds"]["total"], record["metrics"].get("average_accuracy")
    return timing


def other_side(module: str, *arguments: str) -> Timing:
    timing = python("-m", f"timing.{module}", *arguments)
    timing.after_imports, timing.accuracy = json.loads(timing.printed.splitlines()[-1]).values()
    return timing


def median(timings: list[Timing], field: str = "after_imports") -> float:
    return statistics.median(getattr(timing, field) for timing in timings)


def side_by_side(name: str, repeats: int, cifar_npz: str | None) -> dict[str, Any]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    work = WORKLOADS[name]
    sample = [cifar_npz] if cifar_npz and name == "cifar" else []
    overrides = work.overrides() + [word for path in sample for word in ("dataset=npz", f"dataset.path={path}")]
    ours, theirs, bare = [], [], []
    for _ in range(repeats):
        ours.append(cl_bench(*overrides, *NO_VIEWS))
        theirs.append(other_side("with_avalanche", name, *sample))
        if name in CORE or name == "cifar":
            bare.append(other_side("with_pytorch", name, *sample))
    row: dict[str, Any] = {"workload": name}
    if work.seeds == 1:
        row |= {"cl_bench s": median(ours), "Avalanche s": median(theirs), "speed-up": median(theirs) / median(ours)}
    processes = median(ours, "process"), median(theirs, "process")
    row |= {
        "process s": processes[0],
        "Avalanche process s": processes[1],
        "process speed-up": processes[1] / processes[0],
    }
    if bare:
        row |= {"bare loop s": median(bare), "over bare": median(ours) / median(bare)}
    row |= {"accuracy %": 100 * median(ours, "accuracy"), "Avalanche %": 100 * median(theirs, "accuracy")}
    print(row, file=sys.stderr, flush=True)
    return row


def overheads(repeats: int) -> list[dict[str, Any]]:
    small = ["dataset=mnist_5k", "strategy=ewc"]
    cases = {
        "import Lightning": lambda: python("-c", "import pytorch_lightning"),
        "--help": lambda: python("-m", "cl_bench", "--help"),
        "one step on mnist_5k": lambda: cl_bench("dataset=mnist_5k", "scenario.tasks=1", "train.steps=1", *NO_VIEWS),
        "EWC on mnist_5k": lambda: cl_bench(*small, *NO_VIEWS),
        "the same, with offline W&B and figures": lambda: cl_bench(*small, "wandb.mode=offline"),
        "EWC on full MNIST, all defaults": lambda: cl_bench("strategy=ewc", "wandb.mode=offline"),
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


def passes() -> list[dict[str, Any]]:
    seconds = json.loads(python("-m", "timing.passes").printed)
    rows = [
        {"strategy": name, "training s": whole, "passes s": part, "ratio": whole / part}
        for name, (whole, part) in seconds.items()
    ]
    return sorted(rows, key=lambda row: -row["ratio"])


def main() -> None:
    groups = {"core": list(CORE), "methods": list(METHODS), "large": list(LARGE), "raw": list(RAW)}
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join([*groups, "overheads", "passes", *SELF_TIMED, *WORKLOADS])
    parser.add_argument("parts", nargs="*", default=["core"], help=f"any of {known} (default: core)")
    parser.add_argument("--repeats", type=int, default=1, help="of which the median is shown")
    parser.add_argument("--cifar-npz", help="a sample of CIFAR-10 to use in place of the full set")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known.split(", ")):
        parser.error(f"{min(unknown)} is not one of {known}")
    for part in arguments.parts:
        if part in SELF_TIMED:
            rows = json.loads(python("-m", f"timing.{part}").printed.splitlines()[-1])
        elif part in ("overheads", "passes"):
            rows = overheads(arguments.repeats) if part == "overheads" else passes()
        else:
            rows = [side_by_side(name, arguments.repeats, arguments.cifar_npz) for name in groups.get(part, [part])]
        print(f"{part}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.2f')}\n", flush=True)


if __name__ == "__main__":
    main()
