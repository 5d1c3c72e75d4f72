"""The processes that make one run together. Each holds the whole learner; the first alone writes."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cl_bench.models.sharding import Shards, copy_from_first
from cl_bench.training.checkpoint_file import deserialise

if TYPE_CHECKING:
    from cl_bench.training.roster import Roster

# The others wait while the first measures. A death is noticed at once, whatever this is.
_TIMEOUT = timedelta(hours=12)

_T = TypeVar("_T")


@dataclass
class Ranks:
    """This process's place among them. By default it is alone, and nothing is sent."""

    rank: int = 0
    size: int = 1
    per_node: int = 1
    messages: Any = None
    """While they are connected, the group for what is sent from CPU to CPU. Lightning has the default group."""

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @contextmanager
    def connected(self, roster: "Roster", device: torch.device) -> Iterator[None]:
        """Make the process groups. A default one that the program has made is used, and left as it is."""
        roster.meet()
        on_gpu = device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device)
        with ExitStack() as stack:
            if not dist.is_initialized():
                # PyTorch adds the rank to every line of any later traceback, once more for each group.
                stack.callback(setattr, sys, "excepthook", sys.excepthook)
                dist.init_process_group(
                    "nccl" if on_gpu else "gloo",
                    store=roster.store,
                    rank=self.rank,
                    world_size=self.size,
                    device_id=device if on_gpu else None,
                )
                # After a failure, NCCL's orderly end would wait for the process that is gone.
                stack.callback(lambda: _destroy(abort=on_gpu and roster.is_leaving.is_set()))
            self.messages = dist.new_group(backend="gloo", timeout=_TIMEOUT)
            stack.callback(setattr, self, "messages", None)
            stack.callback(dist.destroy_process_group, self.messages)
            with roster.failures_shared():
                yield

    def shards(self, seed: int) -> Shards | None:
        return None if self.size == 1 else Shards(self.rank, self.size, seed // 2)

    def from_first(self, value: _T) -> _T:
        """The first process's value, in all."""
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box, 0, self.messages)
        return box[0]

    def from_each(self, value: _T) -> list[_T]:
        """Every process's value, in all."""
        values = [value] * self.size
        dist.all_gather_object(values, value, self.messages)
        return values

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
        dist.all_reduce(together, dist.ReduceOp.MAX, self.messages)
        return together.tolist()

    def environment(self) -> LightningEnvironment:
        return _Launched(self)


def _destroy(abort: bool) -> None:
    if abort:
        dist.distributed_c10d._abort_process_group()
    else:
        dist.destroy_process_group()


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

    def __init__(self) -> None:
        # Heads of other tasks get no gradient, and DDP must look for such weights.
        super().__init__(find_unused_parameters=True)

    @property
    def launcher(self) -> None:
        return None

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        # Each shared pass sends the buffers. DDP would fail on a type that the backend lacks, such as PackNet's int16.
        buffers = dict(model.named_buffers(remove_duplicate=False))
        copy_from_first(buffers.values())
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, list(buffers))
        # DDP warns from C++, past every filter, if its search finds no unused weight. So it is given one.
        model.spare = nn.Parameter(torch.zeros(1, device=self.root_device))
        wrapped = super()._setup_model(model)
        del model.spare
        return wrapped
