"""Output layers. Both give one logit for every output of the scenario, so methods need not know the setting."""

from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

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
        self.outputs = [torch.tensor(outputs, device=spec.device) for outputs in spec.task_outputs]
        self.output_of_row = torch.cat(self.outputs)
        self.task_of_row = torch.cat([torch.full_like(outputs, task) for task, outputs in enumerate(self.outputs)])
        self.foreign = ~spec.task_mask
        rows = torch.arange(len(self.output_of_row), device=spec.device).split(list(map(len, self.outputs)))
        self.rows_of_task = nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-1)
        self.stage = 0

    def forward(self, features: Tensor, task: int | Tensor | None = None) -> Tensor:
        if task is None:
            raise ValueError("This model has a head per task: call it as model(x, task).")
        shape = (features.shape[0], self.foreign.shape[1])
        if isinstance(task, int):
            scores = self.layers[task](features)
            return scores.new_full(shape, MASKED).index_copy_(1, self.outputs[task], scores)
        # A batch of mixed tasks goes through all heads so far at once, and each row keeps its own.
        scores = self._side_by_side(features, self.stage + 1)
        rows = scores.shape[1]
        own = scores * (self.task_of_row[:rows] == task.unsqueeze(1))
        logits = own.new_zeros(shape).index_add_(1, self.output_of_row[:rows], own)
        return logits.masked_fill_(self.foreign.index_select(0, task), MASKED)

    def by_task(self, features: Tensor, n_tasks: int) -> Tensor:
        """(samples, tasks, classes): the first `n_tasks` heads' logits, padded with MASKED."""
        return pad(self._side_by_side(features, n_tasks), (0, 1), value=MASKED)[:, self.rows_of_task[:n_tasks]]

    def _side_by_side(self, features: Tensor, n_tasks: int) -> Tensor:
        heads = [layer for layer in islice(self.layers, n_tasks) if isinstance(layer, nn.Linear)]
        return linear(features, torch.cat([head.weight for head in heads]), torch.cat([head.bias for head in heads]))
