"""Shares a pass out among several processes.

Each process computes its own rows, and all then get all rows. So every process sees the whole batch's features,
and a strategy's loss, memory and gradients mean what they do in one process.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from cl_bench.errors import ConfigError

# How far the processes' values may differ. A GPU's own passes are not repeatable, and its copies drift a little.
_TOLERANCE_ON_CPU = 1e-4
_TOLERANCE_ON_GPU = 1e-2


@dataclass
class Shards:
    """This process's place among those that share passes."""

    rank: int
    size: int
    seed: int
    """For the next pass's dropout."""
    reducing: bool = False
    """Whether the backward pass is under way whose gradients DDP averages."""
    common: dict[str, Tensor] = field(default_factory=dict)
    """On a step that is checked, the values that every process must have come to, by name."""

    @property
    def rows(self) -> slice:
        """This process's rows. They are dealt out in turn, so that BatchNorm sees both new and replayed ones."""
        return slice(self.rank, None, self.size)

    def require_agreement(self, strategy: str) -> None:
        """Refuse a step that depends on the process. No list of the ways to write one could be complete."""
        if not self.common:
            return
        own = {name: value.detach().double().cpu() for name, value in self.common.items()}
        tolerance = _TOLERANCE_ON_CPU if self.common["loss"].is_cpu else _TOLERANCE_ON_GPU
        everyones = [own] * self.size
        dist.all_gather_object(everyones, own)
        first, *others = everyones
        for other in others:
            for name in first | other:
                if name in first and name in other and torch.allclose(first[name], other[name], tolerance, 1e-7, True):
                    continue
                raise ConfigError(
                    f"Under {strategy}, the devices disagree on a step's {name}. The strategy or the model keeps "
                    "something from inside the backbone's pass, of which each device has only its own rows, or draws "
                    "from a generator that the run has not seeded. Use step.features and self.rng, or set "
                    "trainer.devices=1."
                )


_current: ContextVar[Shards | None] = ContextVar("shards", default=None)


@contextmanager
def sharding(shards: Shards | None) -> Iterator[None]:
    """Within the block, every process must make the same calls of `sharded`. With None, each works alone."""
    token = _current.set(shards)
    try:
        yield
    finally:
        _current.reset(token)


def sharded(compute: Callable[..., Tensor], x: Tensor, task: Any, layers: nn.Module | None = None) -> Tensor:
    """`compute(x, task)`, for a function that treats each row on its own. `layers` are those that it runs."""
    shards = _current.get()
    if shards is None:
        return compute(x, task)
    if layers is not None:
        _refuse_hooks(layers)
    with sharding(None):
        # BatchNorm cannot train on one row. And whatever made `x` must get the gradient of all rows.
        if len(x) < 2 * shards.size or x.requires_grad:
            return compute(x, task)
        own_task = task[shards.rows] if isinstance(task, Tensor) else task
        with _own_randomness(shards, x.device):
            own = compute(x[shards.rows].clone(), own_task)  # Without gaps, which `view` refuses.
    if layers is not None:
        _share_buffers(layers)
    return _Gather.apply(own, shards, len(x))


def _refuse_hooks(layers: nn.Module) -> None:
    for path, layer in layers.named_modules(prefix="backbone"):
        hooks = [layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks]
        for weight in layer.parameters(recurse=False):
            hooks += [weight._backward_hooks or {}, weight._post_accumulate_grad_hooks or {}]
        # Those of spectral_norm, weight_norm and prune only compute a weight.
        packages = [getattr(hook, "__module__", None) or "" for kind in hooks for hook in kind.values()]
        if not all(package.startswith("torch.nn.utils.") for package in packages):
            raise ConfigError(
                f"{path} has a hook, which would see only one device's rows. Hook a pass of the strategy's own, "
                "model(x, task), and only for its length; change gradients in before_update; or set trainer.devices=1."
            )


@contextmanager
def _own_randomness(shards: Shards, device: torch.device) -> Iterator[None]:
    """Each shard gets dropout masks of its own, and the generators stay alike in all processes."""
    seed = shards.seed + shards.rank
    shards.seed += shards.size
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([device] if on_gpu else [], device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def _share_buffers(layers: nn.Module) -> None:
    """BatchNorm's statistics come from each process's own rows. As in DDP, those of the first are the model's.

    DDP would send them with the next step, by when a strategy's own pass may have read them.
    """
    training = [layer for layer in layers.modules() if layer.training]
    copy_from_first(buffer for layer in training for buffer in layer.buffers(recurse=False))


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    """Give the tensors, of any type and layout, the values that they have in the first process."""
    by_type: dict[torch.dtype, list[Tensor]] = {}
    for tensor in tensors:
        # Through `data`, as the backward pass refuses a tensor that it knows to have been written to.
        by_type.setdefault(tensor.dtype, []).append(tensor.data)
    for alike in by_type.values():
        flat = torch.cat([tensor.flatten() for tensor in alike])
        dist.broadcast(flat.view(torch.uint8), 0)  # A backend knows only some types.
        for tensor, part in zip(alike, flat.split([tensor.numel() for tensor in alike]), strict=True):
            tensor.copy_(part.view(tensor.shape))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, shards: Shards, count: int) -> Tensor:
        ctx.shards = shards
        padded = own.new_zeros(math.ceil(count / shards.size), *own.shape[1:])
        padded[: len(own)] = own
        parts = [torch.empty_like(padded) for _ in range(shards.size)]
        dist.all_gather(parts, padded)
        # A copy, as PyTorch lets nothing write to a view that a Function returns.
        return torch.stack(parts, dim=1).flatten(0, 1)[:count].clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        shards = ctx.shards
        if not shards.reducing:
            raise ConfigError(
                "A strategy takes gradients of its own through the step's output, of which each device computed "
                "only a part. Take them through a pass of its own, model(x, task), or set trainer.devices=1."
            )
        if shards.common:
            shards.common["gradient"] = shards.common.get("gradient", 0) + gradient.float().norm()
        # Every process has the whole gradient, and takes its rows of it. DDP averages where a sum is due.
        return gradient[shards.rows] * shards.size, None, None
