"""What the methods that give each task weights of its own have in common."""

from typing import cast

import torch
from torch import Tensor

from cl_bench.models import MASKED, Classifier
from cl_bench.models.heads import TaskHeads
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Strategy, Task
from cl_bench.strategies.parts.router import Router


class TaskExperts(Strategy):
    """One function per task, with its own head, which no later task changes.

    A subclass implements `select` and `unfreeze`. Where the setting withholds the task's identity, a router
    picks each sample's expert from the features of the first expert's backbone.
    """

    needs = frozenset({"boundaries"})
    roles = frozenset({"isolates"})

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.current = 0
        self.router = None if spec.setting == "task" else Router(spec, model.n_features)
        if not isinstance(model.head, TaskHeads):
            model.head = TaskHeads(model.n_features, spec)

    def select(self, model: Classifier, task: int) -> None:
        """Make the backbone compute that task's features."""

    def unfreeze(self, model: Classifier, task: int) -> None:
        """Let that task's own weights train. All of the backbone is frozen when this is called."""

    def learns_base(self, model: Classifier, task: int) -> bool:
        """Without pretrained weights, the shared base is what the first task learns."""
        return task == 0 and not model.pretrained

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self.current = task.index
        model.freeze(model.head)
        model.unfreeze(cast(TaskHeads, model.head).layers[task.index])
        if not self.learns_base(model, task.index):
            model.freeze(model.backbone)
            self.unfreeze(model, task.index)
        if task.index > 0:
            # The router's features are final by now, and evaluation within the task can reach its expert.
            self._teach_router(model, task)
        self.select(model, task.index)
        return data

    def end_task(self, model: Classifier, task: Task) -> None:
        if task.index == 0:
            self._teach_router(model, task)

    def _teach_router(self, model: Classifier, task: Task) -> None:
        if self.router is not None:
            self.select(model, 0)
            self.router.learn(model, task.train)

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        try:
            if self.router is None or self.current == 0:
                self.select(model, task_id or 0)
                return model(x, task_id or 0)
            self.select(model, 0)
            features = model.features(x)
            routes = self.router.route(features)
            scores = torch.full((len(x), self.spec.n_outputs), MASKED, device=x.device)
            for task in routes.unique().tolist():
                rows = routes == task
                self.select(model, task)
                scores[rows] = model.head(model.features(x[rows]) if task else features[rows], task).float()
            return scores
        finally:
            self.select(model, self.current)
