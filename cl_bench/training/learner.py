"""Everything that learns: the model, the strategy, and the optimiser's running state."""

from typing import Any

import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier, Head
from cl_bench.models.given_weights import GivenWeights
from cl_bench.models.layers import init_xavier
from cl_bench.scenarios import Spec
from cl_bench.strategies.composite import Composite
from cl_bench.strategies.own_modules import OwnModules
from cl_bench.training.optimizers import NamedStates
from cl_bench.training.settings import TrainSettings


class Learner:
    """A model with its strategy, and all that passes from one task to the next. It knows nothing of Lightning."""

    model: Classifier
    strategy: Composite
    own_modules: OwnModules
    given_weights: GivenWeights
    spec: Spec
    optimizer_state: NamedStates
    steps: int
    """Taken in the phases that have ended."""
    skipped: int
    """How many stages in a row the strategy has skipped. They leave their steps to the next."""
    trained: dict[str, int]
    """The size of each weight that has trained in the latest task."""

    def __init__(
        self, backbone: nn.Module, strategy: Composite, spec: Spec, settings: TrainSettings, seed: int
    ) -> None:
        self.given_weights = GivenWeights.of(backbone)
        self.model = Classifier(backbone, spec, settings.outputs == "seen", settings.classifier, settings.head)
        if settings.init == "xavier":
            init_xavier(self.model.head if self.model.pretrained else self.model)
        self.spec = spec
        self.strategy = strategy
        self.optimizer_state = {}
        self.steps = 0
        self.skipped = 0
        self.trained = {}
        strategy.reseed(seed)
        strategy.setup(self.model, spec)
        if not isinstance(self.model.head, Head):
            raise ConfigError(f"{strategy.name} gave the model a head that is not a cl_bench.models.Head.")
        self.own_modules = OwnModules(strategy.members, self.model)
        self.to_device()

    @property
    def stage(self) -> int:
        """The latest task begun."""
        return self.model.stage

    def to_device(self) -> None:
        self.model.to(self.spec.device)
        self.own_modules.attach(self.spec.device)

    def trainable(self) -> dict[str, nn.Parameter]:
        return self.model.trainable() | self.own_modules.trainable()

    def offered(self, task: int | None) -> Tensor:
        """A mask of the outputs that the setting lets a prediction choose from."""
        in_task_setting = self.spec.setting == "task" and task is not None
        return self.spec.task_mask[task] if in_task_setting else self.spec.seen_mask[self.stage]

    def all_scores(self, x: Tensor, task: int | None) -> Tensor:
        """The strategy's score for every output. It is told the task only in the task setting."""
        scores = self.strategy.predict(self.model, x, task if self.spec.setting == "task" else None)
        expected = (len(x), self.spec.n_outputs)
        if scores.shape != expected:
            raise ConfigError(f"{self.strategy.name} predicted shape {tuple(scores.shape)}, not {expected}.")
        return scores

    def scores(self, x: Tensor, task: int | None) -> Tensor:
        """The same, with minus infinity for the outputs that are not on offer."""
        return self.all_scores(x, task).masked_fill(~self.offered(task), -torch.inf)

    def state_dict(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "model": dict(self.model.state_dict()),
            "strategy": self.strategy.state_dict(),
            "optimizer": self.optimizer_state,
            "steps": self.steps,
            "skipped": self.skipped,
            "trained": self.trained,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.model.check_cache()
        self.model.stage = state["stage"]
        self.strategy.load_state_dict(state["strategy"], self.model)
        self.optimizer_state = dict(state["optimizer"])
        self.steps = state["steps"]
        self.skipped = state["skipped"]
        self.trained = dict(state["trained"])
