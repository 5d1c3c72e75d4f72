"""Output layers. Each gives one logit for every output of the scenario, so methods need not know the setting."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from cl_bench.models.dense import dense
from cl_bench.models.output import Output
from cl_bench.objectives import MASKED
from cl_bench.scenarios import Spec

TaskId = int | Tensor | None
"""One task for all rows, a task for each row, or none."""
LayerFactory = Callable[[int, int], nn.Module]
"""Makes a layer from its numbers of inputs and outputs."""

# On the CPU, so that a seed draws the same weights for any device.
linear_layer: LayerFactory = partial(nn.Linear, device="cpu")


class Cosine(nn.Linear):
    """A layer that gives `scale` times the cosine between the features and each row of weights."""

    def __init__(self, in_features: int, out_features: int, scale: float = 10.0, learn_scale: bool = False) -> None:
        super().__init__(in_features, out_features, bias=False, device="cpu")
        self.scale = nn.Parameter(torch.tensor(float(scale), device="cpu")) if learn_scale else scale

    def forward(self, input: Tensor) -> Tensor:
        return self.scale * linear(normalize(input), normalize(self.weight))


class Head(nn.Module):
    """Maps features to logits. A subclass implements `forward(features, task)`."""

    per_task: ClassVar[bool] = False
    """Whether a row gets the outputs of its own task alone."""
    masks: bool = False
    """Whether some logits are MASKED."""
    stage: int = 0
    """The latest task begun. The model sets it."""

    def output(self, features: Tensor, task: TaskId = None) -> Output:
        return Output(features, self(features, task))

    def blocks(self) -> Iterator[tuple[Any, list[int]]]:
        """Each layer, and the output that each row of its weight stands for."""
        raise NotImplementedError


class SharedHead(Head):
    """One layer for all tasks. With `seen_only`, outputs of tasks still to come are masked."""

    def __init__(self, layer: nn.Module, spec: Spec, seen_only: bool) -> None:
        super().__init__()
        self.layer = layer
        self.masks = seen_only
        self.n_outputs = spec.n_outputs
        self.unseen = ~spec.seen_mask if seen_only else None

    def forward(self, features: Tensor, task: TaskId = None) -> Tensor:
        logits = self.layer(features)
        return logits if self.unseen is None else logits.masked_fill(self.unseen[self.stage], MASKED)

    def blocks(self) -> Iterator[tuple[Any, list[int]]]:
        yield self.layer, list(range(self.n_outputs))


class GrowingHead(Head):
    """A layer for the new outputs of each task, which joins the others when that task begins.

    Until then it gets no gradient, so weight decay leaves it as it was drawn.
    """

    masks = True

    def __init__(self, n_features: int, spec: Spec, layer: LayerFactory = linear_layer) -> None:
        super().__init__()
        first_task = spec.seen_mask.int().argmax(0).masked_fill(~spec.seen_mask[-1], -1).tolist()
        self.n_outputs = spec.n_outputs
        self.outputs: dict[int, list[int]] = {
            task: [output for output, first in enumerate(first_task) if first == task]
            for task in sorted(set(first_task) - {-1})
        }
        self.layers = nn.ModuleDict({str(task): layer(n_features, len(new)) for task, new in self.outputs.items()})
        self.order = torch.tensor([output for new in self.outputs.values() for output in new], device=spec.device)
        self.to(spec.device)

    def forward(self, features: Tensor, task: TaskId = None) -> Tensor:
        seen = torch.cat([self.layers[str(first)](features) for first in self.outputs if first <= self.stage], 1)
        logits = seen.new_full((len(seen), self.n_outputs), MASKED)
        return logits.index_copy(1, self.order[: seen.shape[1]], seen)

    def blocks(self) -> Iterator[tuple[Any, list[int]]]:
        return zip(self.layers.values(), self.outputs.values(), strict=True)


class TaskHeads(Head):
    """One layer per task, with every other task's outputs masked.

    A head that is not used gets no gradient at all, so momentum and weight decay leave it alone.
    """

    per_task = True
    masks = True

    def __init__(self, n_features: int, spec: Spec, layer: LayerFactory = linear_layer) -> None:
        super().__init__()
        sizes = [len(outputs) for outputs in spec.task_outputs]
        self.layers = nn.ModuleList(layer(n_features, size) for size in sizes).to(spec.device)
        self.task_outputs = spec.task_outputs
        self.n_outputs = spec.n_outputs
        self.uneven = min(sizes) < max(sizes)
        # Tables with a row per task. The heads of tasks with fewer classes are padded to the widest.
        self.padding = torch.arange(max(sizes), device=spec.device) >= spec.task_mask.sum(1, keepdim=True)
        self.rows_of_task = (~self.padding).flatten().cumsum(0).view_as(self.padding) - 1
        # Padding stands for an output that is not the task's own, and so is masked in any case.
        self.outputs = spec.task_mask.int().argmin(1, keepdim=True).repeat(1, max(sizes))
        self.column_of = torch.full_like(spec.task_mask, -1, dtype=torch.int64)
        for task, outputs in enumerate(spec.task_outputs):
            self.outputs[task, : len(outputs)] = torch.tensor(outputs)
            self.column_of[task, list(outputs)] = torch.arange(len(outputs), device=spec.device)

    def forward(self, features: Tensor, task: TaskId = None) -> Tensor:
        task = _required(task)
        return self.spread(self.own_logits(features, task), task)

    def output(self, features: Tensor, task: TaskId = None) -> Output:
        return _TaskOutput(self, features, _required(task))

    def blocks(self) -> Iterator[tuple[Any, list[int]]]:
        return zip(self.layers, map(list, self.task_outputs), strict=True)

    def own_logits(self, features: Tensor, task: int | Tensor) -> Tensor:
        """Each row's logits for its own task's classes alone."""
        if isinstance(task, int):
            return self.layers[task](features)
        # A batch of mixed tasks goes through all heads so far at once, and each row keeps its own.
        # A teacher may be asked about a task that came after it.
        n_tasks = self.stage + 1 if self.training else len(self.layers)
        own = self._side_by_side(features, n_tasks).gather(1, self.rows_of_task.index_select(0, task))
        return own.masked_fill(self.padding.index_select(0, task), MASKED) if self.uneven else own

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
        heads: list[Any] = list(islice(self.layers, n_tasks))
        if type(heads[0]) is not nn.Linear or heads[0].bias is None:
            return torch.cat([head(features) for head in heads], 1)
        return dense(features, torch.cat([head.weight for head in heads]), torch.cat([head.bias for head in heads]))


class _TaskOutput(Output):
    """The loss takes each row's own logits. The others, whose number grows with the tasks, are made on demand."""

    def __init__(self, head: TaskHeads, features: Tensor, task: int | Tensor) -> None:
        self.head = head
        self.task = task
        self.features = features
        self.own = head.own_logits(features, task)
        self.extras = {}

    @cached_property
    def logits(self) -> Tensor:  # type: ignore[override]
        with torch.enable_grad():  # The first to ask may not want gradients, and a later one may.
            return self.head.spread(self.own, self.task)

    def for_loss(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.own, targets if targets.is_floating_point() else self.head.column_of[self.task, targets]


def _required(task: TaskId) -> int | Tensor:
    if task is None:
        raise ValueError("This model has a head per task: call it as model(x, task).")
    return task
