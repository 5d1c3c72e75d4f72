"""The processes that make one run together. Each holds the whole learner; the first alone writes."""

import io
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from cl_bench.models.sharding import Shards
from cl_bench.training.checkpoint_file import deserialise

_T = TypeVar("_T")


@dataclass(frozen=True)
class Ranks:
    """This process's place among them. By default it is alone, and nothing is sent."""

    rank: int = 0
    size: int = 1
    per_node: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def shards(self, seed: int) -> Shards | None:
        return None if self.size == 1 else Shards(self.rank, self.size, seed // 2)

    def from_first(self, value: _T) -> _T:
        """The first process's value, in all."""
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box, 0, device=torch.device("cpu"))
        return box[0]

    def state_from_first(self, state: dict[str, Any] | None, device: torch.device) -> dict[str, Any] | None:
        """The same for a checkpoint's state, whose tensors arrive on this process's device."""
        if self.size == 1:
            return state
        buffer = io.BytesIO()
        if self.is_first:
            torch.save(state, buffer)
        sent = self.from_first(buffer.getvalue())
        return state if self.is_first else deserialise(io.BytesIO(sent), device)

    def highest(self, *values: int) -> list[int]:
        """For each value, the highest that any process has. That is how they agree on what a clock or a signal says."""
        if self.size == 1:
            return list(values)
        together = torch.tensor(values, dtype=torch.int64, device="cpu")
        dist.all_reduce(together, dist.ReduceOp.MAX)
        return together.tolist()

    def environment(self) -> LightningEnvironment:
        return _Launched(self)


class _Launched(LightningEnvironment):
    """Tells Lightning where this process stands, without the environment's variables."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self.ranks = ranks

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.ranks.rank % self.ranks.per_node

    def node_rank(self) -> int:
        return self.ranks.rank // self.ranks.per_node

    def teardown(self) -> None:
        """The processes outlive a fit."""


class LaunchedDDP(DDPStrategy):
    """Lightning's DDP, for processes that were launched once, round the whole task loop."""

    @property
    def launcher(self) -> None:
        return None
