"""Each task's row numbers to `Samples` on the run's device."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cl_bench.data import Split
from cl_bench.data.sources import MemoryMap, Source
from cl_bench.scenarios.samples import Samples, Transform

_COPY_BYTES = 2**26


@dataclass
class Views:
    """Makes the views of a data set's splits. Inputs that several views share reach the device once."""

    outputs: np.ndarray
    """(tasks, classes): the output that stands for each class."""
    transforms: tuple[Transform | None, ...]
    groups_are_classes: bool
    """Or else tasks, in data that has no groups of its own."""
    device: torch.device
    placed: dict[int, Tensor | Source] = field(default_factory=dict)

    def of(self, split: Split, rows_by_task: list[np.ndarray]) -> list[Samples]:
        if id(split.x) not in self.placed:
            self.placed[id(split.x)] = _placed(split.x, self.device)
        return [self._view(split, rows, task) for task, rows in enumerate(rows_by_task)]

    def _view(self, split: Split, rows: np.ndarray, task: int) -> Samples:
        labels = split.y[rows]
        tasks = np.full(len(rows), task)
        default_groups = labels if self.groups_are_classes else tasks
        groups = default_groups if split.group is None else split.group[rows]
        tags = torch.as_tensor(np.stack([self.outputs[task, labels], labels, tasks, groups], 1), device=self.device)
        return Samples(self.placed[id(split.x)], torch.as_tensor(rows, device=self.device), tags, self.transforms, task)


def _placed(x: Tensor | Source, device: torch.device) -> Tensor | Source:
    """On the device, unless that would take half of its free memory: then rows are copied as they are needed."""
    if device.type == "cuda" and x.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
        return x
    if isinstance(x, Tensor):
        return x.to(device)
    if device.type != "cuda" or not isinstance(x, MemoryMap):
        return x
    copy = torch.empty(x.shape, dtype=x.dtype, device=device)
    size = max(1, _COPY_BYTES // x.row_bytes)
    for part, chunk in zip(copy.split(size), x.chunks(np.arange(len(x)), size), strict=True):
        part.copy_(chunk)
    return copy
