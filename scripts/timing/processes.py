"""Runs Python in a process of its own, and takes its time and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from cl_bench.results.record import read_record

SCRIPTS = Path(__file__).resolve().parent.parent
NO_VIEWS = ["figures=false", "wandb.mode=disabled"]


@dataclass
class Timing:
    process: float
    megabytes: float
    printed: str
    after_imports: float = 0.0
    accuracy: float = 0.0


def python(*arguments: str) -> Timing:
    search_path = os.pathsep.join([str(SCRIPTS), os.environ.get("PYTHONPATH", "")])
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
