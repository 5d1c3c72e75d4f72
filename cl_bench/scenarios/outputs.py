"""Which of the model's outputs stands for each class in each task."""

import numpy as np

from cl_bench.data import Dataset
from cl_bench.errors import ConfigError
from cl_bench.options import Setting


def numbered_outputs(task_classes: list[list[int]], n_classes: int, setting: Setting, new_classes: bool) -> np.ndarray:
    """(tasks, classes). New classes share outputs in the domain setting, and old ones get their own in the others."""
    outputs = np.tile(np.arange(n_classes), (len(task_classes), 1))
    if new_classes and setting == "domain":
        sizes = sorted({len(classes) for classes in task_classes})
        if len(sizes) > 1:
            raise ConfigError(
                "In the domain setting all tasks share one set of outputs, so they need equally many "
                f"classes; these have {' or '.join(map(str, sizes))}. Use the task or class setting."
            )
        outputs[:] = 0
        for classes in task_classes:
            outputs[:, classes] = np.arange(len(classes))
    elif not new_classes and setting != "domain":
        outputs += n_classes * np.arange(len(task_classes))[:, None]
    return outputs


def positive_index(dataset: Dataset, outputs: np.ndarray) -> int | None:
    """The class that output 1 must stand for, where two classes have two outputs. Metrics count it as positive."""
    if len(dataset.classes) != 2 or outputs.max() != 1:
        return None
    if dataset.groups is None:
        return dataset.positive_index
    return dataset.require_positive("The gaps between groups depend")
