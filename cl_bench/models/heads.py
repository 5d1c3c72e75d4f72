"""Output layers. Both give one logit for every output of the scenario, so methods need not know the setting.

With a head per task, that is many more than a sample needs. `own_logits` are those of its task alone.
"""

from itertools import islice

import torch
from torch import Tensor, nn

from cl_bench.models.dense import dense
from cl_bench.scenarios import Spec

MASKED = -(2.0**13)
"""The logit of an output that is not on offer.

Its probability underflows to exactly 0, it is exact in half precision, and unlike minus infinity it leaves
distillation losses finite.
"""


class SharedHead(nn.Module):
    """One layer for all tasks. With `seen_only`, outputs of tasks still to come are masked."""

    def __init__(self, layer: nn.Linear, spec: Spec, seen_only: bool) -> None:
        super().__init__()
        self.layer = layer
        self.masks = seen_only
        self.unseen = ~spec.seen_mask if seen_only else None
        self.stage = 0

    def forward(self, features: Tensor, task: int | Tensor | None = None) -> Tensor:
        logits = self.layer(features)
        return logits if self.unseen is None else logits.masked_fill(self.unseen[self.stage], MASKED)

    def own_logits(self, features: Tensor, task: int | Tensor) -> Tensor:
        return self(features, task)

    def own_targets(self, y: Tensor, task: int | Tensor) -> Tensor:
        return y

    def spread(self, own: Tensor, task: int | Tensor) -> Tensor:
        return own


class TaskHeads(nn.Module):
    """One layer per task, with every other task's outputs masked.

    A head that is not used gets no gradient at all, so momentum and weight decay leave it alone.
    """

    masks = True

    def __init__(self, n_features: int, spec: Spec) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Linear(n_features, len(outputs), device="cpu") for outputs in spec.task_outputs
        ).to(spec.device)
        self.n_outputs, sizes = spec.n_outputs, list(map(len, spec.task_outputs))
        # Tables with a row per task. The heads of tasks with fewer classes are padded to the widest.
        self.padding = torch.arange(max(sizes), device=spec.device) >= spec.task_mask.sum(1, keepdim=True)
        self.uneven = min(sizes) < max(sizes)
        self.rows_of_task = (~self.padding).flatten().cumsum(0).view_as(self.padding) - 1
        # Padding stands for an output that is not the task's own, and so is masked in any case.
        self.outputs = spec.task_mask.int().argmin(1, keepdim=True).repeat(1, max(sizes))
        self.column_of = torch.full_like(spec.task_mask, -1, dtype=torch.int64)
        for task, outputs in enumerate(spec.task_outputs):
            self.outputs[task, : len(outputs)] = torch.tensor(outputs)
            self.column_of[task, list(outputs)] = torch.arange(len(outputs), device=spec.device)
        self.stage = 0

    def forward(self, features: Tensor, task: int | Tensor | None = None) -> Tensor:
        if task is None:
            raise ValueError("This model has a head per task: call it as model(x, task).")
        return self.spread(self.own_logits(features, task), task)

    def own_logits(self, features: Tensor, task: int | Tensor) -> Tensor:
        """Each row's logits for its own task's classes alone."""
        if isinstance(task, int):
            return self.layers[task](features)
        # A batch of mixed tasks goes through all heads so far at once, and each row keeps its own.
        # A teacher may be asked about a task that came after it.
        n_tasks = self.stage + 1 if self.training else len(self.layers)
        own = self._side_by_side(features, n_tasks).gather(1, self.rows_of_task.index_select(0, task))
        return own.masked_fill(self.padding.index_select(0, task), MASKED) if self.uneven else own

    def own_targets(self, y: Tensor, task: int | Tensor) -> Tensor:
        """The column of the own logits that each output has."""
        return self.column_of[task, y]

    def spread(self, own: Tensor, task: int | Tensor) -> Tensor:
        """Own logits, put in their places among all the outputs."""
        places = self.outputs[task, : own.shape[1]].expand_as(own)
        return own.new_full((own.shape[0], self.n_outputs), MASKED).scatter_(1, places, own)

    def by_task(self, features: Tensor, n_tasks: int) -> Tensor:
        """(samples, tasks, classes): the first `n_tasks` heads' logits, padded with MASKED."""
        logits = self._side_by_side(features, n_tasks)
        if not self.uneven:
            return logits.unflatten(1, (n_tasks, -1))
        return logits[:, self.rows_of_task[:n_tasks]].masked_fill(self.padding[:n_tasks], MASKED)

    def _side_by_side(self, features: Tensor, n_tasks: int) -> Tensor:
        heads = [layer for layer in islice(self.layers, n_tasks) if isinstance(layer, nn.Linear)]
        return dense(features, torch.cat([head.weight for head in heads]), torch.cat([head.bias for head in heads]))
