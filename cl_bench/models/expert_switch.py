"""How a backbone with weights of its own for each task learns which task a pass is for."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cl_bench.models.heads import TaskId


@dataclass
class ExpertSwitch:
    """Shared by the layers that have experts. `task` is set for the length of one pass, so a pass leaves no trace."""

    stage: int = 0
    task: int | None = None

    @property
    def active(self) -> int:
        """The pass's task, or else the latest task begun."""
        return self.stage if self.task is None else self.task

    def run(self, backbone: Callable[[Tensor], Tensor], x: Tensor, task: TaskId) -> Tensor:
        """The backbone's features, with each row through the expert of its task."""
        if isinstance(task, Tensor):
            parts = [self.run(backbone, x[task == one], one) for one in task.unique().tolist()]
            return torch.cat(parts)[task.argsort(stable=True).argsort()]
        self.task = task
        try:
            return backbone(x)
        finally:
            self.task = None
