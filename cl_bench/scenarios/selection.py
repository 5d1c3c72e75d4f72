"""Which of each task's rows are trained on, held out and tested."""

import numpy as np

from cl_bench.data import Dataset
from cl_bench.data.stratify import stratified_mask
from cl_bench.seeding import generator


def capped(rows: np.ndarray, labels: np.ndarray, cap: int | None, rng: np.random.Generator) -> np.ndarray:
    """At most `cap` of the rows, stratified, in their order."""
    return rows if cap is None else rows[stratified_mask(labels[rows], cap, rng)]


def held_out_of_tasks(dataset: Dataset, rows_by_task: list[np.ndarray], share: float, seed: int) -> np.ndarray:
    """A mask of the training split, with that share of each task: stratified, or its latest if rows have a time.

    The first task that has a row settles it for all, so that no task trains on a row that another holds out.
    """
    held_out = np.zeros(len(dataset.train), dtype=bool)
    settled = np.zeros(len(dataset.train), dtype=bool)
    for task, rows in enumerate(rows_by_task):
        rows = np.unique(rows)
        unsettled = rows[~settled[rows]]
        wanted = round(share * len(rows)) - int(held_out[rows].sum())
        count = min(max(wanted, 0), len(unsettled))
        if dataset.in_time_order:
            held_out[unsettled[len(unsettled) - count :]] = True
        else:
            held_out[capped(unsettled, dataset.train.y, count, generator(seed, "train validation", task))] = True
        settled[rows] = True
    return held_out
