"""What the scripts that choose and check the defaults share: sweeps on validation data, and what counts as learning."""

import io
import zlib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from cl_bench.cli.main import dispatch
from cl_bench.errors import UserError
from cl_bench.results.headline import headline_curve
from cl_bench.results.record import FILE_NAME, Record, read_record

OPTIMIZERS = {
    "adam": "optimizer=adam",
    "adamw": "optimizer=adamw",
    "adagrad": "optimizer=adagrad",
    "sgd": "optimizer=sgd",
    "momentum": "optimizer=sgd optimizer.momentum=0.9",
}
CIFAR_SAMPLE = "dataset=npz dataset.path={data_dir}/cifar10_7k.npz"


def sweep(overrides: str, output_dir: Path) -> list[Record]:
    """The records of a sweep, failed ones included. Runs that have finished are not made again."""
    # A folder per sweep, so that the runs of another are never counted.
    folder = output_dir / f"{zlib.crc32(overrides.encode()):08x}"
    views = ["figures=false", "wandb.mode=disabled", "resume=true", f"output_dir='{folder}'"]
    # In this process, so that all sweeps share one import.
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            dispatch(["-m", *overrides.split(), *views])
        except UserError as error:
            if "jobs failed" not in str(error):
                raise
    return [read_record(path.parent) for path in sorted(folder.glob(f"*/{FILE_NAME}"))]


def score(record: Record) -> float:
    return headline_curve(record)[-1] or 0.0


def chance(record: Record, stage: int) -> float:
    """The accuracy of guessing among the outputs on offer for that stage's task."""
    tasks = record["tasks"]
    if record["setting"] != "class":
        return 1 / len(tasks[stage]["classes"])
    return 1 / sum(len(task["classes"]) for task in tasks[: stage + 1])


def least_learned(record: Record, *references: Record) -> float:
    """On the task that was learned worst, right after it: the share of the way from chance to the lowest reference."""
    shares = []
    for stage, row in enumerate(record["accuracy_matrix"]):
        if row[stage] is not None:
            guessing = chance(record, stage)
            attainable = min(reference["accuracy_matrix"][stage][stage] for reference in references)
            shares.append((row[stage] - guessing) / max(attainable - guessing, 0.1))
    return round(min(shares), 9)
