"""What the runner tells a strategy: the task, the phases that it may ask for, and each step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from cl_bench.errors import ConfigError
from cl_bench.models import Output
from cl_bench.scenarios import Batch, Samples


@dataclass(frozen=True)
class Task:
    """One task of the sequence."""

    index: int
    """From 0."""
    train: Samples
    """Its own training data, whatever `begin_task` has chosen to train on."""
    past: tuple[Samples, ...] = ()
    """The earlier tasks' training data, for a strategy that needs `past_data`."""
    weigh: Callable[[Batch], Batch] = field(default=lambda batch: batch)
    """For a `closed_form` strategy, which takes no steps: gives a batch the weights that a step would."""


@dataclass(frozen=True)
class Phase:
    """One fit within a task. Whatever is None is as the run has it."""

    data: Samples
    name: str = "main"
    """For `step.phase` and the progress bar."""
    parameters: Iterable[nn.Parameter] | Iterable[dict[str, Any]] | None = None
    """What trains: parameters, or groups of them as PyTorch's optimisers take. All else is frozen meanwhile."""
    optimizer: Callable[[Any], Optimizer] | None = None
    """Makes one from the parameters. It starts afresh, and leaves the state of the run's optimiser alone."""
    scheduler: Callable[[Optimizer, int], LRScheduler] | None = None
    """Makes one from the optimiser and the number of steps. It is stepped after every step."""
    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    alone: bool = False
    """Whether the steps leave out the hooks and the modules of any other strategies."""

    def __post_init__(self) -> None:
        if not isinstance(self.data, Samples):
            raise ConfigError(f"The phase {self.name} needs Samples as its data. A batch gives them with as_samples().")
        if self.epochs is not None and self.steps is not None:
            raise ConfigError(f"Give the phase {self.name} epochs or steps, not both.")
        for option in ("epochs", "steps", "batch_size"):
            value = getattr(self, option)
            if value is not None and not (isinstance(value, int) and value > 0):
                raise ConfigError(f"The phase {self.name} has {option}={value!r}, which is not a whole number above 0.")


@dataclass(kw_only=True)
class Step:
    """One update of the weights, as the hooks see it."""

    task: Task
    phase: str
    """The phase's name."""
    index: int
    """From 0 to `total` - 1 in each phase."""
    total: int
    first_pass: bool
    """Whether this is the first epoch of the task's first phase, in which each sample comes once."""
    fresh: Batch
    """The rows from the stream."""
    batch: Batch
    """`fresh`, followed by any rows that strategies appended."""
    x: Tensor
    """The batch's inputs after augmentation."""
    optimizer: Optimizer
    """For reading, as the runner steps it."""
    log: dict[str, Tensor] | None = None
    """None except on the steps that are logged, when a strategy may add values to it."""
    output: Output = cast(Output, None)  # noqa: RUF009
    """What the forward pass gave. The `forward` hook comes before there is one."""

    @property
    def features(self) -> Tensor:
        """The backbone's output, with a row for each of the batch's."""
        return self.output.features

    @property
    def logits(self) -> Tensor:
        """A column for every output of the scenario."""
        return self.output.logits

    @logits.setter
    def logits(self, logits: Tensor) -> None:
        self.output = Output(self.output.features, logits, self.output.extras)


def merge_steps(steps: Sequence[Step]) -> Step:
    """The batches whose gradients were accumulated, as the one step that they amount to: fresh rows first."""
    if len(steps) == 1:
        return steps[0]
    appended = torch.cat([torch.arange(len(step.batch), device="cpu") >= len(step.fresh) for step in steps])
    order = appended.int().argsort(stable=True).to(steps[0].x.device)

    def joined(parts: Iterable[Tensor]) -> Tensor:
        return torch.cat(list(parts)).detach()[order]

    features = joined(step.features for step in steps)
    logits = joined(step.logits for step in steps)
    return replace(
        steps[-1],
        fresh=reduce(Batch.join, [step.fresh for step in steps]),
        batch=reduce(Batch.join, [step.batch for step in steps])[order],
        x=joined(step.x for step in steps),
        output=Output(features, logits, steps[-1].output.extras),
    )
