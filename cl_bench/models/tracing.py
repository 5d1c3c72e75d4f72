"""Follows tensors through one forward pass, to learn what a module does with its input and after each layer."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_OPERATIONS = {
    "reshape": "view view_as reshape flatten squeeze unsqueeze contiguous clone float double long int to type type_as",
    "move": "permute transpose t",
    "scale": "mul div true_divide rmul",
    "shift": "add clamp clip clamp_min",
    "softmax": "softmax log_softmax",
    "log": "log",
    "sigmoid": "sigmoid log_sigmoid",
    "dropout": "dropout dropout1d dropout2d alpha_dropout",
    "relu": "relu",
    "pool": "getitem mean avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d",
}
_STEP_OF = {name: step for step, names in _OPERATIONS.items() for name in names.split()}
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Operation:
    """A call that can be made again on another tensor."""

    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, x: Tensor) -> Tensor:
        return self.function(x, *self.args, **self.kwargs)


@dataclass(frozen=True)
class Trail:
    """How a tensor follows from the output of the layer `name`, or from the model's input if that is None."""

    name: str | None
    given: torch.Size
    """The shape of what the layer was given."""
    steps: frozenset[str] = frozenset()
    scale: float = 1.0
    poolings: tuple[Operation, ...] = ()


@dataclass
class Trace:
    """What one forward pass showed."""

    output: Any = None
    calls: list[str] = field(default_factory=list)
    """The names of the Linear and convolution layers, each time that one ran."""
    outputs: dict[str, Tensor] = field(default_factory=dict)
    """What each of those layers last returned."""
    widest: int = 0
    """The most values in any module's output."""
    reads_ids: bool = False
    """Whether an embedding looks up the input's own values."""
    normalised: dict[int, Tensor] = field(default_factory=dict)
    # Each tensor is held, so that no later one takes its id.
    trails: dict[int, tuple[Tensor, Trail]] = field(default_factory=dict)

    def trail(self, tensor: object) -> Trail | None:
        return self.trails[id(tensor)][1] if id(tensor) in self.trails else None

    def is_probabilities(self, tensor: Tensor) -> bool:
        """Whether it came straight from a softmax or a log-softmax, or its rows look as if it had."""
        if id(tensor) in self.normalised:
            return True
        if tensor.ndim != 2 or tensor.shape[1] < 2 or not tensor.is_floating_point():
            return False
        return any(bool((p > 0).all() and ((p.sum(1) - 1).abs() < 1e-5).all()) for p in (tensor, tensor.exp()))


def trace(module: nn.Module, x: Tensor, prefix: str) -> Trace:
    """Run the module once, in evaluation mode. Its layers' names start with `prefix`."""
    found = Trace(widest=x.numel(), trails={id(x): (x, Trail(None, x.shape))})

    def record(name: str, layer: nn.Module, inputs: tuple[Any, ...], out: object) -> None:
        if isinstance(out, Tensor):
            found.widest = max(found.widest, out.numel())
            if isinstance(layer, _LAYERS) and inputs:
                found.calls.append(name)
                found.outputs[name] = out
                found.trails[id(out)] = out, Trail(name, inputs[0].shape)

    with ExitStack() as hooks, torch.no_grad():
        for name, layer in module.named_modules(prefix=prefix):
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        # A compiled part would hide its calls. Nothing is compiled unless the compiler, slow to import, is loaded.
        if "torch._dynamo" in sys.modules:
            hooks.enter_context(torch.compiler.set_stance("force_eager"))
        with _Following(found):
            found.output = module.eval()(x)
    return found


def named_tensors(output: object, key: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors of a tuple, a dict or a dataclass, in order, each with its name if it has one."""
    if isinstance(output, Tensor):
        yield key, output
    elif isinstance(output, tuple | list) and not hasattr(output, "_asdict"):
        for item in output:
            yield from named_tensors(item, key)
    elif not isinstance(output, nn.Module):
        items = output._asdict() if hasattr(output, "_asdict") else output
        for name, item in (items if isinstance(items, Mapping) else getattr(items, "__dict__", {})).items():
            if isinstance(item, Tensor | tuple | list | Mapping):
                yield from named_tensors(item, str(name))


class _Following(TorchFunctionMode):
    """Sees every call of a torch function, whether a module made it or a `forward` did."""

    def __init__(self, found: Trace) -> None:
        super().__init__()
        self.found = found

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        out = func(*args, **kwargs)
        if isinstance(out, Tensor) and args:
            self._follow(func, args, kwargs, out)
        return out

    def _follow(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Tensor) -> None:
        found = self.found
        name = getattr(func, "__name__", "").strip("_")
        step = _STEP_OF.get(name)
        if name == "mul" and isinstance(args[0], Tensor) and args[0].numel() == 1:
            args = args[::-1]
        if step == "softmax" or (step in ("reshape", "log", "shift") and found.is_probabilities(args[0])):
            found.normalised[id(out)] = out
        trail = found.trail(args[0])
        if trail is not None and name in ("embedding", "embedding_bag", "one_hot"):
            found.reads_ids |= trail.name is None and trail.steps <= {"reshape", "move", "pool"}
        # An operation in place returns the tensor that it was given, whose old trail no longer holds.
        found.trails.pop(id(out), None)
        if trail is None or step is None:
            return
        if step in ("scale", "shift"):
            number = args[1] if len(args) > 1 else 0
            if isinstance(number, Tensor) and number.numel() != 1:
                return
            if step == "scale" and not trail.steps & {"softmax", "sigmoid"}:
                if not float(number) > 0:
                    return
                trail = replace(trail, scale=trail.scale * float(number) ** (-1 if "div" in name else 1))
        if step == "pool":
            trail = replace(trail, poolings=(*trail.poolings, Operation(func, args[1:], kwargs)))
        found.trails[id(out)] = out, replace(trail, steps=trail.steps | {step})
