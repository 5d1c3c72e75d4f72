"""Everything that learns: the model, the strategy, and the optimiser's running state."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.models.classifier import weight_layers
from cl_bench.scenarios import Spec
from cl_bench.strategies.composite import Composite
from cl_bench.training.settings import TrainSettings

OptimizerFactory = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]


class Learner:
    """`stage` is the index of the latest task begun."""

    def __init__(
        self, backbone: nn.Module, strategy: Composite, spec: Spec, settings: TrainSettings, seed: int
    ) -> None:
        self.model = Classifier(backbone, spec, seen_only=settings.outputs == "seen", classifier=settings.classifier)
        if settings.init == "xavier":
            _xavier(self.model.head if self.model.pretrained else self.model)
        self.spec = spec
        self.strategy = strategy
        self.stage = 0
        self.optimizer_state: dict[str, dict[str, Any]] = {}
        strategy.reseed(seed)
        strategy.setup(self.model, spec)
        self.model.to(spec.device)

    def enter(self, stage: int) -> None:
        self.stage = self.model.head.stage = stage

    def new_optimizer(self, factory: OptimizerFactory) -> torch.optim.Optimizer:
        """An optimiser over the weights that train now, each with the state that it had before."""
        trainable = self.model.trainable()
        optimizer = factory(list(trainable.values()))
        fresh = optimizer.state_dict()
        positions = {
            id(weight): i for i, weight in enumerate(w for group in optimizer.param_groups for w in group["params"])
        }
        for name, state in self.optimizer_state.items():
            if name in trainable and id(trainable[name]) in positions:
                fresh["state"][positions[id(trainable[name])]] = state
        optimizer.load_state_dict(fresh)
        return optimizer

    def remember(self, optimizer: torch.optim.Optimizer) -> None:
        states = {name: optimizer.state.get(weight) for name, weight in self.model.trainable().items()}
        self.optimizer_state = {name: state for name, state in states.items() if state}

    def scores(self, x: Tensor, task: int | None) -> Tensor:
        """The strategy's scores, with minus infinity for the outputs that the setting does not offer."""
        scores, offered = self._predict(x, task)
        return scores.masked_fill(~offered, -torch.inf)

    def choose(self, x: Tensor, task: int | None) -> tuple[Tensor, Tensor]:
        """The highest of `scores`, and its output. It reads only the outputs on offer, which may be few of many."""
        scores, offered = self._predict(x, task)
        outputs = offered.nonzero().flatten()
        best, place = scores.index_select(1, outputs).max(1)
        return best, outputs[place]

    def _predict(self, x: Tensor, task: int | None) -> tuple[Tensor, Tensor]:
        spec = self.spec
        task_id = task if spec.setting == "task" else None
        scores = self.strategy.predict(self.model, x, task_id)
        if scores.shape != (len(x), spec.n_outputs):
            raise ConfigError(
                f"{self.strategy.name} predicted shape {tuple(scores.shape)}, not {(len(x), spec.n_outputs)}."
            )
        return scores, spec.seen_mask[self.stage] if task_id is None else spec.task_mask[task_id]

    def state_dict(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "model": dict(self.model.state_dict()),
            "strategy": self.strategy.state_dict(),
            "optimizer": self.optimizer_state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.enter(state["stage"])
        self.strategy.load_state_dict(state["strategy"], self.model)
        self.optimizer_state = state["optimizer"]


def _xavier(part: nn.Module) -> None:
    for layer in weight_layers(part).values():
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
