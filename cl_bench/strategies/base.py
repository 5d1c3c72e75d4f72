"""The interface of a continual-learning method."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal

import numpy as np
from torch import Tensor

from cl_bench.models import Classifier, Output
from cl_bench.options import Configurable, Setting
from cl_bench.scenarios import Batch, Samples, Spec
from cl_bench.strategies.state import Stateful, tensors_in
from cl_bench.strategies.step import Phase, Step, Task

__all__ = ["Need", "Phase", "Role", "Step", "Strategy", "Task"]

Need = Literal["task_identity", "boundaries", "groups", "past_data", "one_device"]
Role = Literal["rehearses", "isolates", "chooses_data", "replaces_loss", "closed_form", "reweights"]


class Strategy(Configurable, Stateful):
    """A few optional hooks into the one training loop, which owns the backward pass and the optimiser.

    Attributes are checkpointed without further code, and the modules that `setup` makes are trained.

    >>> class LogitPenalty(Strategy):
    ...     def loss(self, model, step):
    ...         return {"logit_penalty": 0.01 * step.logits.logsumexp(dim=1).square().mean()}
    """

    name: str = "strategy"
    """In records of runs made from Python; by default, the class's name in lower case."""
    settings: ClassVar[tuple[Setting, ...]] = ("task", "domain", "class")
    """The settings in which the method makes sense. Any other is refused."""
    needs: frozenset[Need] = frozenset()
    """What the run must offer. Checked before training."""
    roles: frozenset[Role] = frozenset()
    """What the strategy does that may clash with another. Checked before training."""
    resets_optimizer: bool = False
    """Whether each task starts without the optimiser's momentum, whatever `train.keep_optimizer` says."""
    trains_all_outputs: bool = False
    """Whether, by default, the outputs of classes yet to come are in the loss too."""
    scores_are_logits: bool = True
    """Whether the softmax of what `predict` gives is a probability. False for distances and the like."""
    transient: tuple[str, ...] = ("spec",)
    """The attributes that `setup` or `begin_task` rebuilds, and that a checkpoint leaves out."""
    spec: Spec
    """The shape of the problem. The runner sets it before `setup`."""
    rng: np.random.Generator
    """A random stream of the strategy's own. The runner sets it before `setup`."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def setup(self, model: Classifier, spec: Spec) -> None:
        """Allocate memories, and make all the modules that the model or the strategy will ever need."""

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples | None:
        """Return the data to train on. None skips the stage, evaluation included, and saves its step budget."""
        return data

    def phases(self, model: Classifier, task: Task, data: Samples) -> Iterator[Phase]:
        """Yield the task's fits. The code after a `yield` runs once that phase is trained."""
        yield Phase(data)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Append rows, which then share the step's forward pass, or set weights."""
        return batch

    def forward(self, model: Classifier, step: Step) -> Output:
        """The step's forward pass."""
        return model.output(step.x, step.batch.task_id)

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        """Terms to add to the loss. Two names take a value per sample instead.

        `task` replaces the objective's loss, and `sample_weight` replaces the batch's weights in its mean.
        """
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

    def depends_on(self, model: Classifier, task_id: int) -> Iterable[Tensor] | None:
        """All that `predict` reads for a task in the task setting, if known. While it stays, so does the score."""
        return None

    def memory_bytes(self) -> int | None:
        """What the strategy holds apart from the model; None if that cannot be told."""
        return sum(tensor.nbytes for tensor in tensors_in(self.state_dict()))
