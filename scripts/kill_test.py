"""Kills runs with SIGKILL at random moments, resumes them, and compares each with an unbroken run, bit for bit.

Checkpoints are written after every block of steps, so that many kills fall within a write.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from cl_bench.cli.catalog import read_catalog
from cl_bench.cli.main import dispatch
from cl_bench.results.record import read_record
from cl_bench.strategies.state import tensors_in

SPLIT = "scenario.tasks=[2,2,2] scenario.setting=class scenario.augment=true"
WITH_GROUPS = "scenario=coloured_mnist"
JOB = "dataset=mnist_5k model.hidden=[64,64] model.dropout=0.1"
OPTIONS = "train.epochs=3 train.batch_size=32 train.eval_every=10 train.checkpoint_seconds=0"
QUIETLY = "threads=1 resume=true quiet=true figures=false wandb.mode=disabled"


def _run(arguments: list[str], folder: Path) -> None:
    os.chdir(folder)
    dispatch(arguments)


def _start(strategy: str, folder: Path) -> Any:
    """Returns once the run has written its record, so that no kill is spent on the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cl_bench.cli.preload", "cl_bench.cli.hydra_app"])

    def written() -> list[int]:
        return [path.stat().st_mtime_ns for path in folder.glob("outputs/*/results.json")]

    folder.mkdir(exist_ok=True)
    before = written()
    scenario = WITH_GROUPS if strategy.startswith("group_") else SPLIT
    process = context.Process(
        target=_run, args=([f"strategy={strategy}", *f"{scenario} {JOB} {OPTIONS} {QUIETLY}".split()], folder)
    )
    process.start()
    while process.is_alive() and written() == before:
        time.sleep(0.002)
    return process


def _final_state(folder: Path) -> tuple[list[torch.Tensor], Any]:
    [run] = (folder / "outputs").iterdir()
    record, state = read_record(run), torch.load(run / "checkpoint.pt", weights_only=True)
    return list(tensors_in(state["learner"])), (record["status"], record["accuracy_matrix"], record["curves"]["train"])


def trial(strategy: str, kills: int, seed: int, folder: Path) -> tuple[int, bool]:
    """How many kills hit a live run, and whether it ended identical to the unbroken one."""
    unbroken, started = _start(strategy, folder / "unbroken"), time.perf_counter()
    unbroken.join()
    seconds, rng, hits = time.perf_counter() - started, random.Random(seed), 0
    for _ in range(kills):
        process = _start(strategy, folder / "killed")
        process.join(rng.uniform(0, 2 * seconds / (kills + 1)))
        process.kill()
        process.join()
        hits += process.exitcode == -9
    _start(strategy, folder / "killed").join()
    (tensors, results), (expected_tensors, expected) = (
        _final_state(folder / "killed"),
        _final_state(folder / "unbroken"),
    )
    return hits, results == expected and len(tensors) == len(expected_tensors) and all(
        map(torch.equal, tensors, expected_tensors)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=list(read_catalog({})["strategy"]))
    parser.add_argument("--kills", type=int, default=3, help="per strategy")
    arguments = parser.parse_args()
    total, failures = 0, 0
    for seed, strategy in enumerate(arguments.strategies):
        with tempfile.TemporaryDirectory() as folder:
            hits, identical = trial(strategy, arguments.kills, seed, Path(folder))
        print(f"{strategy}: {hits} kills, {'identical' if identical else 'DIFFERENT'}", flush=True)
        total, failures = total + hits, failures + (not identical)
    print(f"{total} kills; {failures} of {len(arguments.strategies)} strategies differ")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
