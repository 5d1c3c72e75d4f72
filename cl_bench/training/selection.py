"""Which weights a phase trains."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.strategies import Phase
from cl_bench.training.learner import Learner


def select_weights(learner: Learner, phase: Phase) -> tuple[dict[str, nn.Parameter], list[Any]]:
    """The weights by name, and as the optimiser is to get them: a plain list, or the phase's groups."""
    trainable = learner.trainable()
    owner = learner.strategy.owner_of("phases")
    own_prefix = f"strategy.{owner}."
    of_others = [
        weight for name, weight in trainable.items() if name.startswith("strategy.") and not name.startswith(own_prefix)
    ]
    if phase.parameters is None:
        left_out = set(of_others if phase.alone else ())
        chosen = {name: weight for name, weight in trainable.items() if weight not in left_out}
        return chosen, list(chosen.values())

    given = _listed(phase.parameters)
    has_groups = any(isinstance(entry, dict) for entry in given)
    groups = [_without_frozen(group, phase) for group in (given if has_groups else [{"params": given}])]
    listed = {weight for group in groups for weight in group["params"]}
    if not listed <= set(trainable.values()):
        raise ConfigError(
            f"The phase {phase.name} of {owner} lists a parameter that is neither the model's nor in a module that "
            "setup made and that a checkpoint keeps."
        )
    if not phase.alone:
        groups.append({"params": [weight for weight in of_others if weight not in listed]})
        listed.update(of_others)
    chosen = {name: weight for name, weight in trainable.items() if weight in listed}
    return chosen, [group for group in groups if group["params"]] if has_groups else list(chosen.values())


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, Tensor | dict) else [given]


def _without_frozen(group: Any, phase: Phase) -> dict[str, Any]:
    weights = _listed(group.get("params") if isinstance(group, dict) else None)
    if not all(isinstance(weight, Tensor) for weight in weights):
        raise ConfigError(
            f"The phase {phase.name} takes parameters, such as model.head.parameters(), or groups of them, such as "
            "[{'params': model.head.parameters(), 'lr': 0.1}]."
        )
    return group | {"params": [weight for weight in weights if weight.requires_grad]}


@contextmanager
def others_frozen(learner: Learner, chosen: dict[str, nn.Parameter]) -> Iterator[None]:
    """Within the block no other weight has a gradient, and a module with none that trains is in evaluation mode."""
    model = learner.model
    idle = {weight for name, weight in learner.trainable().items() if name not in chosen}
    training = set(chosen.values())
    with ExitStack() as thaw:
        for weight in idle:
            thaw.callback(weight.requires_grad_(False).requires_grad_, True)
        for root in (model, *model.companions) if idle else ():
            for module in root.modules():
                weights = set(module.parameters())
                if weights & idle and not weights & training:
                    newly_frozen = set(module.modules()) - model.frozen
                    model.frozen |= newly_frozen
                    thaw.callback(model.frozen.difference_update, newly_frozen)
        yield
