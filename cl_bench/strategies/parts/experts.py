"""What the methods that give each task weights of its own have in common."""

from collections.abc import Iterable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from cl_bench.models import MASKED, Classifier, TaskHeads
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Strategy, Task
from cl_bench.strategies.parts.router import Router


class TaskExperts(Strategy):
    """One function per task, with its own head, which no later task changes.

    A subclass sets `model.experts` to the switch that its layers read, and implements `unfreeze` and
    `backbone_of`. Where the setting withholds the task's identity, a router picks each sample's expert from the
    features of the first expert's backbone.
    """

    needs = frozenset({"boundaries"})
    roles = frozenset({"isolates"})

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.router = None if spec.setting == "task" else Router(spec, model.n_features)
        if not isinstance(model.head, TaskHeads):
            model.head = TaskHeads(model.n_features, spec, model.head_layer)

    def unfreeze(self, model: Classifier, task: int) -> None:
        """Let that task's own weights train. All of the backbone is frozen when this is called."""

    def backbone_of(self, model: Classifier, task: int) -> Iterable[Tensor]:
        """The tensors of the backbone that a pass for that task reads."""
        return tensors_apart_from(model.backbone, ())

    def learns_base(self, model: Classifier, task: int) -> bool:
        """Without pretrained weights, the shared base is what the first task learns."""
        return task == 0 and not model.pretrained

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        model.freeze(model.head)
        model.unfreeze(_head_of(model, task.index))
        if not self.learns_base(model, task.index):
            model.freeze(model.backbone)
            self.unfreeze(model, task.index)
        if task.index > 0 and self.router is not None:
            # The router's features are final by now, and evaluation within the task can reach its expert.
            self.router.learn(model, task.train)
        return data

    def end_task(self, model: Classifier, task: Task) -> None:
        if task.index == 0 and self.router is not None:
            self.router.learn(model, task.train)

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        if self.router is None or model.stage == 0:
            return model(x, task_id or 0)
        first_features = model.features(x, 0)
        routes = self.router.route(first_features)
        scores = torch.full((len(x), self.spec.n_outputs), MASKED, device=x.device)
        for task in routes.unique().tolist():
            rows = routes == task
            features = model.features(x[rows], task) if task else first_features[rows]
            scores[rows] = model.head(features, task).float()
        return scores

    def depends_on(self, model: Classifier, task_id: int) -> Iterable[Tensor] | None:
        if type(self).predict is not TaskExperts.predict:
            return None
        return [*self.backbone_of(model, task_id), *tensors_apart_from(_head_of(model, task_id), ())]


def _head_of(model: Classifier, task: int) -> nn.Module:
    return cast(TaskHeads, model.head).layers[task]


def tensors_apart_from(module: nn.Module, skipped: Iterable[nn.Module]) -> Iterator[Tensor]:
    """The module's weights and buffers, without those within the `skipped` parts."""
    skipped = set(skipped)
    waiting = [module]
    while waiting:
        part = waiting.pop()
        yield from part.parameters(recurse=False)
        yield from part.buffers(recurse=False)
        waiting += [child for child in part.children() if child not in skipped]
