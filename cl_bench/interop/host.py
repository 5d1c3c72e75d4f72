"""What an Avalanche plugin is shown in place of Avalanche's strategy and model. Imports Avalanche."""

from types import SimpleNamespace
from typing import Any

import torch
from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset
from avalanche.models import BaseModel, MultiTaskModule
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.models.scaling import as_float
from cl_bench.scenarios import Batch, Spec


class SharedHeadModel(nn.Module, BaseModel):
    features: Tensor | None = None

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def __getstate__(self) -> dict[str, Any]:
        """Plugins copy the model in the middle of a step, when the features are part of a graph."""
        return {**super().__getstate__(), "features": None}

    def get_features(self, x: Tensor) -> Tensor:
        return self.classifier.features(x)

    def forward(self, x: Tensor, task_labels: Any = None) -> Any:
        features = self.get_features(x)
        if not torch.is_grad_enabled():
            self.features = features
        if task_labels is None and isinstance(self, MultiTaskModule):
            return {task: self.classifier.head(features, task) for task in range(self.classifier.head.stage + 1)}
        return self.classifier.head(
            features, task_labels.to(x.device) if isinstance(task_labels, Tensor) else task_labels
        )


class TaskHeadsModel(SharedHeadModel, MultiTaskModule):
    pass


def wrap(classifier: Classifier, spec: Spec) -> SharedHeadModel:
    return (TaskHeadsModel if spec.setting == "task" else SharedHeadModel)(classifier)


def minibatch(batch: Batch, x: Tensor, spec: Spec) -> list[Tensor]:
    """Avalanche's (x, y, task label), in which the label is 0 unless the task's identity is given."""
    return [as_float(spec.prepare(x)), batch.y, batch.task if spec.setting == "task" else torch.zeros_like(batch.y)]


def experience(batch: Batch, index: int, spec: Spec) -> SimpleNamespace:
    x, y, tasks = (column.cpu().contiguous() for column in minibatch(batch, batch.x, spec))
    dataset = _make_taskaware_tensor_classification_dataset(x, y, task_labels=tasks.tolist(), targets=y.tolist())
    labels = tasks.unique().tolist()
    return SimpleNamespace(
        dataset=dataset,
        current_experience=index,
        classes_in_this_experience=y.unique().tolist(),
        task_label=labels[0],
        task_labels=labels,
    )


class Host:
    """A plugin may read what `show` provides, and set the loss. Anything else is refused by name."""

    loss: Tensor

    def __init__(self, plugin: str) -> None:
        vars(self)["_plugin"] = plugin

    def show(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _NotOfferedError(
            f"{self._plugin} cannot run here: it reads strategy.{name}, which only Avalanche's loop has."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "loss":
            raise ConfigError(f"{self._plugin} cannot run here: it replaces strategy.{name}, and not just the loss.")
        self.show(loss=value)


class _NotOfferedError(ConfigError, AttributeError):
    """An AttributeError too, so that a plugin may ask with `hasattr`."""
