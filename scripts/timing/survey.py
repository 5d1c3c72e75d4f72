"""`python -m timing.survey`: every strategy's seconds on two jobs that none was tuned to, slowest first."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from cl_bench.cli.catalog import read_catalog
from cl_bench.results.record import read_record
from timing.processes import NO_VIEWS, python

JOBS = {
    "CNN s": "dataset=fashion_mnist model=cnn scenario.setting=class scenario.samples_per_task=2000",
    "100 tasks s": "scenario=permuted_mnist scenario.tasks=100 scenario.setting=task scenario.samples_per_task=640 "
    "dataset=mnist_5k scenario.validation=0.03 model.hidden=[100,100]",
}
# By their nature, these do work at each task for all the tasks before it, or make many passes.
TOO_LONG_AT_100_TASKS = ("cumulative", "gdumb", "progressive")
NOT_FOR_THE_TASK_SETTING = ("wa", "bic", "generative_replay")


def main() -> None:
    # The others need a plugin, or data with groups.
    names = [name for name in read_catalog({})["strategy"] if not name.startswith(("avalanche", "group"))]
    rows: dict[str, dict[str, Any]] = defaultdict(dict)
    for column, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            left_out = () if column == "CNN s" else TOO_LONG_AT_100_TASKS + NOT_FOR_THE_TASK_SETTING
            chosen = [name for name in names if name not in left_out]
            sweep = ["-m", f"strategy={','.join(chosen)}", *job.split(), "train.epochs=1", f"output_dir={folder}"]
            python("-m", "cl_bench", *sweep, "train.outputs=all", "threads=1", *NO_VIEWS)
            for record in (read_record(path.parent) for path in Path(folder).glob("*/results.json")):
                rows[record["strategy"]] |= {"strategy": record["strategy"], column: record["seconds"]["total"]}
    print(json.dumps(sorted(rows.values(), key=lambda row: -max(row.get(column, 0) for column in JOBS))))


if __name__ == "__main__":
    main()
