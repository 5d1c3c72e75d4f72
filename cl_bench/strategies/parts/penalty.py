"""The quadratic penalty of the methods that tie weights to their old values."""

from typing import Any

import torch
from torch import Tensor, nn

from cl_bench.models import Classifier
from cl_bench.scenarios import Samples
from cl_bench.strategies.base import Step, Strategy, Task
from cl_bench.strategies.default import Default


class QuadraticPenalty(Strategy):
    """Adds `(factor * strength / 2) * sum(importance * (w - anchor)^2)` per consolidated task.

    A sum of diagonal quadratics is one quadratic plus a constant, so memory and time per step do not grow
    with the tasks. The gradient is added directly, which is several times cheaper than autograd.

    Under SGD, a pull that would carry a weight past its anchor in one step is cut to one that just reaches
    it. Without that, any useful strength makes training diverge.
    """

    strength = Default(1.0)
    factor = 1
    """2 for a method whose paper has no one half in its penalty."""
    needs = frozenset({"boundaries"})
    transient: tuple[str, ...] = ("_weights", "_applied", "_applied_under")

    def __init__(self, strength: float | None) -> None:
        self.strength = strength
        self.importance: dict[str, Tensor] = {}
        self.anchor: dict[str, Tensor] = {}
        self.constant = 0.0

    @property
    def stiffness(self) -> float:
        return self.factor * self.strength

    def state_dict(self) -> dict[str, Any]:
        # A checkpoint holds the stiffness under this name.
        return {**super().state_dict(), "strength": self.stiffness}

    def load_state_dict(self, state: dict[str, Any], model: nn.Module | None = None) -> None:
        super().load_state_dict({**state, "strength": state["strength"] / self.factor}, model)

    @torch.no_grad()
    def consolidate(self, model: Classifier, importance: dict[str, Tensor], decay: float | None = None) -> None:
        """Add a quadratic around the current weights.

        With a `decay`, earlier importances are scaled by it and move to the current weights too.
        """
        if decay is not None:
            self.importance = {name: decay * old for name, old in self.importance.items()}
            self.anchor = {name: model.get_parameter(name).detach().clone() for name in self.anchor}
        for name, new in importance.items():
            weight = model.get_parameter(name).detach()
            old, anchor = self.importance.get(name, torch.zeros_like(new)), self.anchor.get(name, weight)
            total = old + new
            old_share = (old / total).nan_to_num(0.0)
            self.constant += (new * old_share * (weight - anchor).square()).sum().item()
            self.importance[name], self.anchor[name] = total, weight.lerp(anchor, old_share)

    def penalty(self, model: Classifier) -> Tensor:
        terms = (
            (importance * (model.get_parameter(name) - self.anchor[name]).square()).sum()
            for name, importance in self.importance.items()
        )
        return torch.as_tensor(self.stiffness / 2 * sum(terms, self.constant))

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self._weights = {name: model.get_parameter(name) for name in self.importance}
        self._applied: dict[str, Tensor] = {}
        self._applied_under: torch.optim.Optimizer | None = None
        return data

    def _stable_importance(self, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        if not isinstance(optimizer, torch.optim.SGD):
            return self.importance
        # A scheduler keeps the rate that it began with under another key.
        rates = {w: group.get("initial_lr", group["lr"]) for group in optimizer.param_groups for w in group["params"]}
        stable = {}
        for name, importance in self.importance.items():
            rate = rates.get(self._weights[name])
            stable[name] = importance.clamp(max=1 / (self.stiffness * rate)) if rate else importance
        return stable

    @torch.no_grad()
    def before_update(self, model: Classifier, step: Step) -> None:
        # A weight without a gradient, such as another task's head, is not about to move.
        gradients = {name: weight.grad for name, weight in self._weights.items() if weight.grad is not None}
        if not gradients or not self.strength:
            return
        drift = torch._foreach_sub(
            [self._weights[name] for name in gradients], [self.anchor[name] for name in gradients]
        )
        if self._applied_under is not step.optimizer:
            self._applied = self._stable_importance(step.optimizer)
            self._applied_under = step.optimizer
        importance = [self._applied[name] for name in gradients]
        torch._foreach_addcmul_(list(gradients.values()), importance, drift, self.stiffness)
        if step.log is not None:
            # From the drift at hand, as `penalty` would cost half a step.
            terms = (
                (weights * moved).flatten() @ moved.flatten() for weights, moved in zip(importance, drift, strict=True)
            )
            step.log[f"{self.name}_penalty"] = torch.as_tensor(self.stiffness / 2 * sum(terms, self.constant))
