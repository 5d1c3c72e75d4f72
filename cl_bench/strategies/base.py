"""The interface of a continual-learning method."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from cl_bench.models import Classifier
from cl_bench.options import Configurable
from cl_bench.scenarios import Batch, Samples, Spec
from cl_bench.strategies.state import Stateful, tensors_in

Need = Literal["task_identity", "boundaries", "groups", "past_data"]
Role = Literal["rehearses", "isolates", "chooses_data", "replaces_loss", "closed_form", "reweights"]


@dataclass(frozen=True)
class Task:
    """`index` counts from 0. `past` holds earlier tasks' training data, for strategies that need it."""

    index: int
    train: Samples
    past: tuple[Samples, ...] = ()
    weigh: Callable[[Batch], Batch] = field(default=lambda batch: batch)
    """For a `closed_form` strategy, which takes no steps: gives a batch the weights that a step would."""


@dataclass
class Step:
    """One update.

    `batch` is `fresh`, the rows from the stream, followed by any rows that strategies appended; `x` is its
    inputs after augmentation. `index` runs from 0 to `total` - 1 in each task, and `first_pass` is true
    during the first epoch. `optimizer` is for reading, as the runner steps it. `log` is None except on
    the steps that are logged, when a strategy may add values to it.
    """

    task: Task
    index: int
    total: int
    first_pass: bool
    fresh: Batch
    batch: Batch
    x: Tensor
    features: Tensor
    _logits: Callable[[], Tensor]
    optimizer: Optimizer
    log: dict[str, Tensor] | None = None

    @cached_property
    def logits(self) -> Tensor:
        """A column for every output. Made on demand, as with a head per task their number grows with the tasks."""
        with torch.enable_grad():
            return self._logits()


class Strategy(Configurable, Stateful):
    """A few optional hooks into the one training loop, which owns forward, backward and the optimiser.

    Before `setup`, the runner provides `self.spec` and `self.rng`, a random stream of the strategy's own.
    Attributes are checkpointed without further code.

    >>> class LogitPenalty(Strategy):
    ...     def loss(self, model, step):
    ...         return {"logit_penalty": 0.01 * step.logits.logsumexp(dim=1).square().mean()}
    """

    name: str = "strategy"
    """In records of runs made from Python; by default, the class's name in lower case."""
    needs: frozenset[Need] = frozenset()
    """What the scenario must offer. Checked before training."""
    roles: frozenset[Role] = frozenset()
    """What the strategy does that may clash with another. Checked before training."""
    resets_optimizer: bool = False
    """Whether each task starts without the optimiser's momentum, whatever `train.keep_optimizer` says."""
    trains_all_outputs: bool = False
    """Whether, by default, the outputs of classes yet to come are in the loss too."""
    scores_are_logits: bool = True
    """Whether the softmax of what `predict` gives is a probability. False for distances and the like."""
    transient: tuple[str, ...] = ("spec",)
    spec: Spec
    rng: np.random.Generator

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def setup(self, model: Classifier, spec: Spec) -> None:
        """Allocate memories and teachers, and add all the modules that the model will ever need."""

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples | None:
        """Return the data to train on. None skips the stage, evaluation included, and saves its step budget."""
        return data

    def prepare_batch(self, batch: Batch) -> Batch:
        """Append rows, which then share the step's forward pass, or set weights."""
        return batch

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        """Terms to add to the loss. One named `task` replaces the per-sample cross-entropy instead."""
        return {}

    def before_update(self, model: Classifier, step: Step) -> None:
        """Change the gradients."""

    def after_update(self, model: Classifier, step: Step) -> None:
        """React to the new weights. The gradients are still in place."""

    def end_task(self, model: Classifier, task: Task) -> None:
        """Consolidate what the task taught. The model is in evaluation mode."""

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        """A score for every output. `task_id` is None unless the setting is `task`."""
        return model(x, task_id)

    def memory_bytes(self) -> int | None:
        """What the strategy holds apart from the model; None if that cannot be told."""
        return sum(tensor.nbytes for tensor in tensors_in(self.state_dict()))
