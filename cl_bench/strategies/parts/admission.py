"""Rules for which samples a bounded memory keeps. Each maps the slots to overwrite to rows of a batch."""

from typing import Literal

import numpy as np

from cl_bench.scenarios import Batch, Samples
from cl_bench.strategies.state import Stateful

Policy = Literal["reservoir", "class_balanced", "task_balanced", "group_balanced", "fifo"]


class Admission(Stateful):
    """Fills the free slots first; a subclass decides what happens once there are none."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.offered = 0

    def place(self, batch: Batch | Samples, rng: np.random.Generator) -> dict[int, int]:
        raise NotImplementedError


class Reservoir(Admission):
    """A uniform sample of everything offered (Vitter 1985)."""

    def place(self, batch: Batch | Samples, rng: np.random.Generator) -> dict[int, int]:
        placed = {}
        for row, draw in enumerate(rng.random(len(batch)).tolist()):
            slot = self.offered if self.offered < self.capacity else int(draw * (self.offered + 1))
            if slot < self.capacity:
                placed[slot] = row
            self.offered += 1
        return placed


class FirstInFirstOut(Admission):
    def place(self, batch: Batch | Samples, rng: np.random.Generator) -> dict[int, int]:
        placed = {(self.offered + row) % self.capacity: row for row in range(len(batch))}
        self.offered += len(batch)
        return placed


class Balanced(Admission):
    """Equal shares per class, task or group, each a uniform sample (after Chrysakis and Moens 2020).

    What a small one cannot fill goes to the others.
    """

    def __init__(self, capacity: int, column: str) -> None:
        super().__init__(capacity)
        self.column = column
        self.slots: dict[int, list[int]] = {}
        self.offered_of: dict[int, int] = {}

    def place(self, batch: Batch | Samples, rng: np.random.Generator) -> dict[int, int]:
        placed = {}
        largest: list[int] | None = None
        keys, draws = getattr(batch, self.column).tolist(), rng.random(len(batch)).tolist()
        for row, (key, draw) in enumerate(zip(keys, draws, strict=True)):
            own = self.slots.setdefault(key, [])
            self.offered_of[key] = self.offered_of.get(key, 0) + 1
            self.offered += 1
            if self.offered <= self.capacity:
                own.append(self.offered - 1)
                placed[own[-1]] = row
                continue
            largest = largest or max(self.slots.values(), key=len)
            # Taking from a share that is only one larger would swap slots to and fro, and favour late samples.
            if len(own) + 1 < len(largest):
                victim = int(draw * len(largest))
                largest[victim], largest[-1] = largest[-1], largest[victim]
                own.append(largest.pop())
                placed[own[-1]] = row
                largest = None
            elif (position := int(draw * self.offered_of[key])) < len(own):
                placed[own[position]] = row
        return placed


def admission(policy: Policy, capacity: int) -> Admission:
    if policy == "reservoir":
        return Reservoir(capacity)
    if policy == "fifo":
        return FirstInFirstOut(capacity)
    return Balanced(capacity, {"class_balanced": "label", "task_balanced": "task", "group_balanced": "group"}[policy])
