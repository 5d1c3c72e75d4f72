"""Shares a pass out among several processes.

Each process computes its own rows, and all then get all rows. So every process sees the whole batch's features,
and a strategy's loss, memory and gradients mean what they do in one process.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cl_bench.errors import ConfigError


@dataclass
class Shards:
    """This process's place among those that share passes."""

    rank: int
    size: int
    seed: int
    """For the next pass's dropout."""
    reducing: bool = False
    """Whether the backward pass is under way whose gradients DDP averages."""

    def rows(self, count: int) -> list[slice]:
        """The rows of each process."""
        return [slice(count * rank // self.size, count * (rank + 1) // self.size) for rank in range(self.size)]


_current: ContextVar[Shards | None] = ContextVar("shards", default=None)


@contextmanager
def sharding(shards: Shards | None) -> Iterator[None]:
    """Within the block, every process must make the same calls of `sharded`. With None, each works alone."""
    token = _current.set(shards)
    try:
        yield
    finally:
        _current.reset(token)


def sharded(compute: Callable[..., Tensor], x: Tensor, task: Any) -> Tensor:
    """`compute(x, task)`, for a function that treats each row on its own."""
    shards = _current.get()
    if shards is None:
        return compute(x, task)
    with sharding(None):
        # BatchNorm cannot train on one row.
        if len(x) < 2 * shards.size:
            return compute(x, task)
        rows = shards.rows(len(x))[shards.rank]
        # Each shard gets dropout masks of its own, and the generators stay alike in all processes.
        with torch.random.fork_rng([x.device] if x.is_cuda else [], device_type="cuda"):
            _seed(shards.seed + shards.rank, x.device)
            shards.seed += shards.size
            own = compute(x[rows], task[rows] if isinstance(task, Tensor) else task)
    return _Gather.apply(own, shards, len(x))


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, shards: Shards, count: int) -> Tensor:
        ctx.shards = shards
        sizes = [rows.stop - rows.start for rows in shards.rows(count)]
        padded = own.new_zeros(max(sizes), *own.shape[1:])
        padded[: len(own)] = own
        parts = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(parts, padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        shards = ctx.shards
        if not shards.reducing:
            raise ConfigError(
                "A strategy takes gradients of its own through the step's output, of which each device computed "
                "only a part. Take them through a pass of its own, model(x, task), or set trainer.devices=1."
            )
        # Every process has the whole gradient, and takes its rows of it. DDP averages where a sum is due.
        return gradient[shards.rows(len(gradient))[shards.rank]] * shards.size, None, None
