"""An Avalanche benchmark as a data set whose rows know their task."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from cl_bench.data import Dataset, Split
from cl_bench.data.arrays import MAX_BYTES
from cl_bench.data.location import data_folder
from cl_bench.errors import DataError
from cl_bench.interop.lookup import find


def avalanche_dataset(benchmark: Any, options: dict[str, Any] | None = None, data_dir: Path | None = None) -> Dataset:
    """Read a benchmark, or the name of a function that makes one, for `scenarios.Given`.

    Every sample goes through the benchmark's evaluation transforms once, and is then held in memory.
    """
    name = "avalanche"
    if isinstance(benchmark, str):
        name, make = benchmark, find(benchmark, "benchmarks")
        # Avalanche's default is a new class order on every call, and so a different problem.
        defaults = {"seed": 0, "dataset_root": data_folder(data_dir)}
        accepted = {key: value for key, value in defaults.items() if key in inspect.signature(make).parameters}
        try:
            benchmark = make(**accepted | (options or {}))
        except (OSError, RuntimeError) as error:
            raise DataError(f"Avalanche could not get the data of {name}: {' '.join(str(error).split())}") from error
    train, task_labels = _read(benchmark.train_stream)
    test, _ = _read(benchmark.test_stream)
    n_tasks = len(benchmark.train_stream)
    if len(benchmark.test_stream) != n_tasks:
        test = _share_out(test, train, n_tasks)
    classes, tasks = range(int(max(train.y.max(), test.y.max())) + 1), range(1, n_tasks + 1)
    return Dataset(name, train, test, [*classes], tasks=[*tasks], gives_task_identity=len(task_labels) > 1)


def _read(stream: Any) -> tuple[Split, set[int]]:
    inputs, labels, tasks = [], [], []
    task_labels: set[int] = set()
    size = sum(len(part.dataset) * part.dataset.eval()[0][0].nbytes for part in stream if len(part.dataset))
    if size > MAX_BYTES:
        raise DataError(
            f"The benchmark would take {size / 1e9:.0f} GB of memory, and the limit is {MAX_BYTES / 1e9:.0f} GB."
        )
    for task, experience in enumerate(stream):
        for x, y, *more in DataLoader(experience.dataset.eval(), batch_size=1024):
            inputs.append(x if x.dtype == torch.uint8 else x.float())
            labels.append(y.long().numpy())
            tasks.append(np.full(len(y), task))
            task_labels.update(more[-1].tolist() if more else ())
    return Split(torch.cat(inputs), np.concatenate(labels), task=np.concatenate(tasks)), task_labels


def _share_out(test: Split, train: Split, n_tasks: int) -> Split:
    """One test set for all experiences: each task is tested on the rows of its own classes."""
    rows = [np.flatnonzero(np.isin(test.y, train.y[train.task == task])) for task in range(n_tasks)]
    joined = np.concatenate(rows)
    return Split(test.x[joined], test.y[joined], task=np.repeat(range(n_tasks), list(map(len, rows))))
