"""A phase's optimiser. Its state is kept by the names of the weights, so that it can pass to the next one."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import Tensor
from torch.optim import Adam, Optimizer

from cl_bench.errors import ConfigError

OptimizerFactory = Callable[[Any], Optimizer]
"""Makes an optimiser from parameters, or from groups of them."""
DEFAULT_OPTIMIZER = partial(Adam, lr=1e-3, fused=True)
NamedStates = dict[str, dict[str, Any]]


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def states_by_name(optimizer: Optimizer, weights: Mapping[str, Tensor]) -> NamedStates:
    states = {name: optimizer.state.get(weight) for name, weight in weights.items()}
    return {name: state for name, state in states.items() if state}


def load_states(optimizer: Optimizer, weights: Mapping[str, Tensor], states: NamedStates) -> None:
    """Give each weight the state that it had under an earlier optimiser."""
    position_of = {weight: position for position, weight in enumerate(weights_of(optimizer))}
    whole = optimizer.state_dict()
    for name, state in states.items():
        if name in weights and weights[name] in position_of:
            whole["state"][position_of[weights[name]]] = state
    optimizer.load_state_dict(whole)


def override_options(optimizer: Optimizer, options: Mapping[str, Any]) -> None:
    """Apply `train.first`'s options, except to a group that has a value of its own."""
    for key, value in options.items():
        if key not in optimizer.defaults:
            raise ConfigError(f"train.first.{key} would have no effect, as {type(optimizer).__name__} has no {key}.")
        for group in optimizer.param_groups:
            if group[key] == optimizer.defaults[key]:
                group[key] = value
        optimizer.defaults[key] = value
