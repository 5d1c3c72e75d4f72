"""What the methods that constrain a step by the gradients of remembered samples have in common."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.scenarios import Batch, Samples
from cl_bench.strategies.base import Strategy, Task
from cl_bench.strategies.parts.memory import Memory

Gradient = dict[Tensor, Tensor]
"""By weight. A weight that is missing has gradient zero."""


class Projecting(Strategy):
    """Keeps an equal share of the memory for each task, filled when the task ends."""

    needs = frozenset({"boundaries"})
    roles = frozenset({"rehearses"})
    transient = ("weights",)

    def __init__(self, capacity: int) -> None:
        self.memory = Memory(capacity)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self.weights: list[Tensor] = list(model.trainable().values())
        return data

    def end_task(self, model: Classifier, task: Task) -> None:
        self.memory.offer_quota(task.train, self.spec.n_tasks, self.rng)

    def gradient_on(self, model: Classifier, batch: Batch) -> Gradient:
        x = self.spec.augment(batch.x, self.rng)
        loss = self.spec.objective.loss(model(x, batch.task_id), batch.y)
        gradients = torch.autograd.grad(loss, self.weights, allow_unused=True)
        return {weight: part for weight, part in zip(self.weights, gradients, strict=True) if part is not None}

    def proposed(self) -> Gradient:
        return {weight: weight.grad for weight in self.weights if weight.grad is not None}


def dot(first: Gradient, second: Gradient) -> Tensor:
    shared = [part.flatten() @ second[weight].flatten() for weight, part in first.items() if weight in second]
    # Two tasks' heads on fixed features have no weight in common.
    return torch.stack(shared).sum() if shared else next(iter(first)).new_zeros(())


def gram_matrix(gradients: Sequence[Gradient]) -> Tensor:
    """The dot products of all pairs, in one matrix product per weight."""
    gram = next(iter(gradients[0])).new_zeros(len(gradients), len(gradients))
    owners = defaultdict(list)
    for index, gradient in enumerate(gradients):
        for weight in gradient:
            owners[weight].append(index)
    for weight, indices in owners.items():
        parts, rows = torch.stack([gradients[index][weight].flatten() for index in indices]), torch.tensor(indices)
        gram[rows[:, None], rows] += parts @ parts.T
    return gram


def add_to_gradients(directions: Sequence[Gradient], amounts: Tensor) -> None:
    for direction, amount in zip(directions, amounts, strict=True):
        for weight, part in direction.items():
            weight.grad = part * amount if weight.grad is None else weight.grad.addcmul_(part, amount)
