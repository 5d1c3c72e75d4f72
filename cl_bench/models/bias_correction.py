"""A head whose logits get a scale and a shift for each task."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from cl_bench.models.heads import Head, TaskId
from cl_bench.objectives import MASKED
from cl_bench.scenarios import Spec


class Correction(nn.Module):
    """The two numbers of `alpha * logit + beta`. At first they change nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(()))
        self.beta = nn.Parameter(torch.zeros(()))


class BiasCorrectedHead(Head):
    """Gives each logit of a shared head the correction of the latest task that uses its output."""

    uncorrected: Head
    corrections: nn.ModuleList
    """One for each task."""
    latest_task: Tensor
    """(stages, outputs); 0 for an output that is yet to come."""

    def __init__(self, head: Head, spec: Spec) -> None:
        super().__init__()
        self.uncorrected = head
        self.masks = head.masks
        self.corrections = nn.ModuleList(Correction() for _ in range(spec.n_tasks))
        tasks = torch.arange(spec.n_tasks, device="cpu").unsqueeze(1)
        self.latest_task = (spec.task_mask.cpu() * tasks).cummax(0).values.to(spec.device)

    @property
    def stage(self) -> int:
        return self.uncorrected.stage

    @stage.setter
    def stage(self, stage: int) -> None:
        self.uncorrected.stage = stage

    def forward(self, features: Tensor, task: TaskId = None) -> Tensor:
        logits = self.uncorrected(features, task)
        corrections: list[Any] = list(self.corrections)[: self.stage + 1]
        alpha = torch.stack([correction.alpha for correction in corrections])[self.latest_task[self.stage]]
        beta = torch.stack([correction.beta for correction in corrections])[self.latest_task[self.stage]]
        return (alpha * logits + beta).masked_fill(logits == MASKED, MASKED)

    def blocks(self) -> Iterator[tuple[Any, list[int]]]:
        return self.uncorrected.blocks()
