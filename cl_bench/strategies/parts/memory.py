"""A bounded store of raw samples."""

from typing import Any

import numpy as np
from torch import Tensor

from cl_bench.scenarios import Batch, Samples
from cl_bench.scenarios.samples import on_device
from cl_bench.strategies.parts.admission import Policy, admission
from cl_bench.strategies.state import Stateful


class Memory(Stateful):
    """Holds up to `capacity` rows as the stream gave them, with any extra columns, such as logits.

    `len(memory)` counts them, and an empty memory is false.
    """

    columns: dict[str, Tensor]
    """By name, with a row for each slot: the inputs `x`, their `tags`, and the extras."""

    def __init__(self, capacity: int, policy: Policy = "reservoir") -> None:
        self.capacity = capacity
        self.admission = admission(policy, capacity)
        self.columns = {}
        self.size = 0

    def __len__(self) -> int:
        return self.size

    def offer(self, batch: Batch, rng: np.random.Generator, **extras: Tensor) -> None:
        """Let the policy keep what it wants of `batch`. Offer each sample only once."""
        if placed := self.admission.place(batch, rng):
            self._store(list(placed), list(placed.values()), batch, extras)

    def offer_all(self, data: Samples, rng: np.random.Generator) -> None:
        """Offer a whole task in random order. Only the inputs that are kept are loaded."""
        shuffled = data.sample(len(data), rng)
        if placed := self.admission.place(shuffled, rng):
            self._store(list(placed), list(range(len(placed))), shuffled[np.array(list(placed.values()))].load(), {})

    def _store(self, slots: list[int], rows: list[int], batch: Batch, extras: dict[str, Tensor]) -> None:
        columns = _columns(batch, extras)
        self.size = max(self.size, max(slots) + 1)
        if self.size > len(self.columns.get("x", ())):
            self._grow(columns)
        into, taken = on_device(np.array([slots, rows]), batch.x.device)
        for name, column in columns.items():
            self.columns[name].index_copy_(0, into, column.detach().index_select(0, taken))

    def offer_quota(self, data: Samples, n_tasks: int, rng: np.random.Generator) -> None:
        """Take one task's fixed share of the capacity, with its classes as even as they can be."""
        chosen = Memory(max(1, self.capacity // n_tasks), "class_balanced")
        chosen.offer_all(data, rng)
        self.offer(chosen.contents(), rng)

    def replace(self, batch: Batch, **extras: Tensor) -> None:
        """Hold just these rows, for a caller that makes its own choice."""
        self.columns = _columns(batch, extras)
        self.size = len(batch)

    def _grow(self, like: dict[str, Tensor]) -> None:
        # By doubling, so that a capacity far above the data's size costs nothing.
        for name, column in like.items():
            old = self.columns.get(name, column[:0].detach())
            self.columns[name] = old.new_empty(min(2 * self.size, self.capacity), *old.shape[1:])
            self.columns[name][: len(old)] = old

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        """Up to `count` distinct slots, uniformly."""
        slots = rng.choice(self.size, min(count, self.size), replace=False, shuffle=False)
        return on_device(slots, self.columns["x"].device)

    def read(self, slots: Tensor) -> Batch:
        """The rows in those slots."""
        x = self.columns["x"].index_select(0, slots)
        tags = self.columns["tags"].index_select(0, slots)
        return Batch(x, tags, target=self.columns["_target"][slots] if "_target" in self.columns else None)

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        """Up to `count` distinct rows, uniformly. The memory must not be empty."""
        return self.read(self.draw(count, rng))

    def contents(self) -> Batch:
        """All the rows, in the order of their slots. The memory must not be empty."""
        return Batch(self.columns["x"], self.columns["tags"], target=self.columns.get("_target"))[: self.size]

    def state_dict(self) -> dict[str, Any]:
        if len(self.columns.get("x", ())) > self.size:
            self.columns = {name: column[: self.size].clone() for name, column in self.columns.items()}
        return super().state_dict()


def _columns(batch: Batch, extras: dict[str, Tensor]) -> dict[str, Tensor]:
    columns = {"x": batch.x, "tags": batch.tags, **extras}
    return columns if batch.target is None else {**columns, "_target": batch.target}
