"""The modules and parameters that strategies keep in their attributes: which train, and which can be restored."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.strategies.base import Strategy
from cl_bench.strategies.state import Stateful, part_like, shapes_of

Held = nn.Module | nn.Parameter


class OwnModules:
    """Made right after `setup`. What is there by then trains with the model, under the path of its attribute.

    Left out are the model's own parts; teachers, which are copies of those or in evaluation mode; and whatever a
    strategy steps with an optimiser of its own.
    """

    def __init__(self, members: Mapping[str, Strategy], model: Classifier) -> None:
        self.members = members
        self.model = model
        held = self._held()
        for path, part in held.items():
            if any(is_lazy(weight) for weight in _named_parameters(part).values()):
                raise ConfigError(f"{path} has a lazy layer. Give it its size, such as model.n_features.")
        self.shapes = {path: _shapes(part) for path, part in held.items()}
        """Of everything that a fresh `setup` makes, and that a checkpoint can therefore fill."""
        in_model = {id(part) for part in (*model.modules(), *model.parameters())}
        self.paths = [path for path, part in held.items() if id(part) not in in_model and not _is_teacher(part, model)]
        self.model_shapes = shapes_of(model.state_dict())

    def _found(self) -> Iterator[tuple[str, Any]]:
        for name, member in self.members.items():
            yield from walk(member, name)

    def _held(self) -> dict[str, Held]:
        return {path: part for path, part in self._found() if isinstance(part, nn.Module | nn.Parameter)}

    def parts(self) -> dict[str, Held]:
        """As they are now, since a strategy may have drawn one anew."""
        held = self._held() if self.paths else {}
        return {path: held[path] for path in self.paths if path in held}

    def trainable(self) -> dict[str, nn.Parameter]:
        """By names that start with `strategy.` and the member's."""
        if not self.paths:
            return {}
        taken = {id(weight) for weight in self.model.parameters()}
        for _, part in self._found():
            if isinstance(part, torch.optim.Optimizer):
                taken.update(id(weight) for group in part.param_groups for weight in group["params"])
        weights = {}
        for path, part in self.parts().items():
            for name, weight in _named_parameters(part).items():
                if weight.requires_grad and id(weight) not in taken:
                    taken.add(id(weight))
                    weights[f"strategy.{path}{name}"] = weight
        return weights

    def attach(self, device: torch.device) -> None:
        """Put them on the device, and let those that train follow the model into evaluation mode and out of it."""
        parts = self.parts().values()
        for part in parts:
            if isinstance(part, nn.Module):
                part.to(device)
            else:
                part.data = part.data.to(device)
        training = {id(weight) for weight in self.trainable().values()}
        modules = [part for part in parts if isinstance(part, nn.Module)]
        self.model.companions = [part for part in modules if training & set(map(id, part.parameters()))]

    def require_restorable(self) -> None:
        """Raise now what would otherwise come to light when the run is opened or resumed."""
        changed = dict(shapes_of(self.model.state_dict()).items() ^ self.model_shapes.items())
        if changed:
            raise ConfigError(
                f"The model's {min(changed)} is not as setup made it, so a checkpoint could not restore it. "
                "Make in setup every layer that will be needed."
            )
        for path, part in self._held().items():
            member = self.members[next(name for name in self.members if path.startswith(f"{name}."))]
            restores_itself = type(member).load_state_dict is not Stateful.load_state_dict
            if restores_itself or not isinstance(part, nn.Module) or self.shapes.get(path) == _shapes(part):
                continue
            original = None if path in self.shapes else part_like(self.model, part.state_dict())
            if original is None or repr(original) != repr(part):
                raise ConfigError(
                    f"{path} is not as setup made it, nor a copy of the model or of a part of it, so it would not "
                    "train and a checkpoint could not restore it. Make in setup every module that will be needed."
                )


def walk(value: Any, path: str, transient: bool = False) -> Iterator[tuple[str, Any]]:
    """The modules, parameters and optimisers in a strategy's state, or with `transient` in all its attributes."""
    if isinstance(value, nn.Module | nn.Parameter | torch.optim.Optimizer):
        yield path, value
    elif isinstance(value, Stateful):
        for name, item in (vars(value) if transient else value.stored_attributes()).items():
            yield from walk(item, f"{path}.{name}", transient)
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, int | float | str):
                yield from walk(item, f"{path}[{key!r}]", transient)


def _named_parameters(part: Held) -> dict[str, nn.Parameter]:
    if isinstance(part, nn.Module):
        return {f".{name}": weight for name, weight in part.named_parameters()}
    return {"": part}


def _shapes(part: Held) -> dict[str, torch.Size]:
    return shapes_of(part.state_dict()) if isinstance(part, nn.Module) else {"": part.shape}


def _is_teacher(part: Held, model: Classifier) -> bool:
    return isinstance(part, nn.Module) and (not part.training or _is_copy(part, model))


def _is_copy(part: nn.Module, model: Classifier) -> bool:
    """Whether it has the very weights of a part of the model. Constant weights, as a new norm's are, prove nothing."""
    weights = [weight.detach().cpu() for weight in part.parameters()]
    if all((weight == weight.flatten()[:1]).all() for weight in weights):
        return False
    for candidate in model.modules():
        originals = list(candidate.parameters()) if type(candidate) is type(part) else []
        if len(originals) == len(weights) and all(map(torch.equal, weights, (one.cpu() for one in originals))):
            return True
    return False
