"""One phase of one task, as it is trained."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from cl_bench.errors import ConfigError, DivergedError
from cl_bench.seeding import generator
from cl_bench.strategies import Phase, Task
from cl_bench.strategies.composite import Composite
from cl_bench.training.batches import BatchOrder
from cl_bench.training.learner import Learner
from cl_bench.training.optimizers import NamedStates, OptimizerFactory, load_states, override_options, states_by_name
from cl_bench.training.schedules import fast_forward, new_scheduler
from cl_bench.training.selection import select_weights
from cl_bench.training.settings import TrainSettings

LOGGED_STEPS_PER_PHASE = 25


class Fit:
    """What one call of `Trainer.fit` trains, and how far it has come. Only the LightningModule advances it."""

    task: Task
    phase: Phase
    number: int
    """Of the phase within its task, from 0."""
    strategy: Composite
    """The strategies whose hooks the steps call."""
    order: BatchOrder
    weights: dict[str, nn.Parameter]
    total: int
    """The budget, in steps."""
    step: int
    """How many are taken."""
    finished: bool
    augment_rng: np.random.Generator
    optimizer: Optimizer
    scheduler: LRScheduler | None

    def __init__(
        self, learner: Learner, task: Task, phase: Phase, number: int, train: TrainSettings, seed: int, accumulate: int
    ) -> None:
        self.learner = learner
        self.task = task
        self.phase = phase
        self.number = number
        self.train = train
        # A fit that takes the place of skipped ones, as that of `joint` does, starts where the first of them would.
        self.first_stage = task.index - learner.skipped
        self.strategy = learner.strategy
        if phase.alone:
            owner = str(learner.strategy.owner_of("phases"))
            self.strategy = Composite({owner: learner.strategy.members[owner]})
        self.weights, self.groups = select_weights(learner, phase)
        if not self.weights:
            raise ConfigError(f"In task {task.index + 1}, {learner.strategy.name} leaves no weight to train.")
        of_phase = f" of phase {number}" if number else ""
        is_stream = not learner.spec.boundaries and phase.data is task.train
        self.order = BatchOrder(
            data=phase.data,
            batch_size=phase.batch_size or train.for_task(self.first_stage).batch_size,
            accumulate=accumulate,
            stream=None if is_stream else (seed, f"batches{of_phase}", task.index),
            avoid_single_row=any(
                isinstance(layer, _BatchNorm)
                for module in (learner.model, *learner.model.companions)
                for layer in module.modules()
            ),
        )
        self.total = self._budget()
        self.step = 0
        self.finished = False
        self.log_every = math.ceil(self.total / LOGGED_STEPS_PER_PHASE)
        self.augment_rng = generator(seed, f"augmentation{of_phase}", task.index)
        self._saved_states: NamedStates | None = None
        self._losses: list[Tensor] = []
        self._logs: dict[int, dict[str, Tensor]] = {}

    def _budget(self) -> int:
        phase = self.phase
        if phase.steps is not None:
            return phase.steps
        if phase.epochs is not None:
            return phase.epochs * self.order.steps_per_epoch
        settings = self.train.for_task(self.first_stage)
        stages = range(self.first_stage, self.task.index + 1)
        if settings.steps is None:
            budget = (settings.epochs or 1) * self.order.steps_per_epoch
        else:
            budget = sum(self.train.for_task(stage).steps or settings.steps for stage in stages)
        return max(budget, (settings.min_steps or 0) * len(stages))

    @property
    def epochs(self) -> int:
        """The budget as a Trainer's `max_epochs`. The last epoch may be cut short."""
        return math.ceil(self.total / self.order.steps_per_epoch)

    @property
    def epoch(self) -> int:
        """That of the next step, from 0."""
        return self.step // self.order.steps_per_epoch

    def start_optimizer(self, factory: OptimizerFactory) -> None:
        """Make the optimiser. The run's own takes over the state that its weights had in earlier phases."""
        states: NamedStates = {}
        self.optimizer = (self.phase.optimizer or factory)(self.groups)
        if isinstance(self.optimizer, LBFGS):
            raise ConfigError("LBFGS is not supported: it repeats the pass within a step, and strategies expect one.")
        if self.phase.optimizer is None:
            override_options(self.optimizer, self.train.optimizer_options(self.first_stage))
            carried = self.learner.optimizer_state
            states = {name: carried.pop(name) for name in self.weights if name in carried}
        load_states(self.optimizer, self.weights, self._saved_states or states)

    def start_scheduler(self) -> None:
        if self.phase.scheduler is None:
            settings = self.train.for_task(self.first_stage)
            self.scheduler = new_scheduler(settings, self.optimizer, self.total, self.order.steps_per_epoch)
        else:
            self.scheduler = self.phase.scheduler(self.optimizer, self.total)
            if not isinstance(self.scheduler, LRScheduler) or isinstance(self.scheduler, ReduceLROnPlateau):
                raise ConfigError(
                    f"The scheduler of the phase {self.phase.name} must be one of torch.optim.lr_scheduler that needs "
                    "no metric, as it is stepped after every step."
                )
        if self.scheduler is not None:
            fast_forward(self.scheduler, self.step)

    def finish(self) -> None:
        """Hand on to the learner what the next phase takes over."""
        self.check_losses()
        self.finished = True
        learner = self.learner
        if self.phase.optimizer is None:
            learner.optimizer_state |= states_by_name(self.optimizer, self.weights)
        learner.trained |= {name: weight.numel() for name, weight in self.weights.items() if weight.grad is not None}
        learner.steps += self.step
        for weight in self.weights.values():
            weight.grad = None

    def new_log(self) -> dict[str, Tensor] | None:
        """A place for the next step's values, if it is one of those that the record keeps."""
        number = self.step + 1
        if number % self.log_every and number != self.total:
            return None
        return self._logs.setdefault(number, {})

    def count_step(self, loss: Tensor) -> None:
        self._losses.append(loss)
        self.step += 1

    def check_losses(self) -> float | None:
        """The mean loss since the last call. Reading a loss makes a GPU wait, so it is not done at every step."""
        if not self._losses:
            return None
        losses = torch.stack(self._losses).float().cpu()
        self._losses = []
        if not losses.isfinite().all():
            first = int(losses.isfinite().int().argmin())
            phase = f" of the phase {self.phase.name}" if self.number else ""
            raise DivergedError(
                f"The loss became {float(losses[first])} in task {self.task.index + 1} at step "
                f"{self.step - len(losses) + first + 1}{phase}. Lower optimizer.lr or the strategy's strength."
            )
        return float(losses.mean())

    def take_logs(self) -> dict[int, dict[str, float]]:
        """The values of the logged steps since the last call, by step from 1."""
        logs = {number: {name: float(value) for name, value in log.items()} for number, log in self._logs.items()}
        self._logs = {}
        return logs

    def state_dict(self) -> dict[str, Any]:
        return {
            "phase": self.number,
            "step": self.step,
            "augmentation": self.augment_rng.bit_generator.state,
            "optimizer": states_by_name(self.optimizer, self.weights),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.augment_rng.bit_generator.state = state["augmentation"]
        self._saved_states = state["optimizer"]
