"""What the methods that append remembered samples to the batch have in common."""

from torch import Tensor

from cl_bench.scenarios import Batch
from cl_bench.strategies.base import Strategy
from cl_bench.strategies.parts.admission import Policy
from cl_bench.strategies.parts.memory import Memory


class Rehearsing(Strategy):
    """A strategy with a `memory` whose rows join each batch.

    `batch_size` counts the samples replayed per step; None means as many as there are new ones.
    After `append`, `rows` is where they stand in the step's batch, and `slots` where in the memory.
    """

    roles = frozenset({"rehearses"})
    transient = ("rows", "slots")

    def __init__(self, capacity: int, batch_size: int | None, policy: Policy = "reservoir") -> None:
        self.memory = Memory(capacity, policy)
        self.batch_size = batch_size

    def draw(self) -> Tensor:
        """The slots to replay in one step."""
        return self.memory.draw(self.batch_size or self.spec.batch_size, self.rng)

    def append(self, batch: Batch, slots: Tensor, weight: float = 1.0) -> Batch:
        """The batch with those slots' rows after its own. At `weight=0` they stay out of the task loss."""
        self.slots = slots
        self.rows = slice(len(batch), len(batch) + slots.shape[0])
        return batch.join(self.memory.read(slots), weight)
