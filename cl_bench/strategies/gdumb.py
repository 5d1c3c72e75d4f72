import copy

import torch
from pydantic import PositiveInt

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Strategy, Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.memory import Memory


class GDumb(Strategy):
    """Keeps a class-balanced memory, and at every stage trains a fresh model on that alone.

    Prabhu, Torr and Dokania 2020, "GDumb: a simple approach that questions our progress in continual
    learning". One epoch of the budget is `passes` passes over the memory.

    Departs from the paper: no CutMix and no warm restarts, and each class is a uniform sample of its stream.
    """

    passes = Default(30)
    roles = frozenset({"chooses_data"})
    resets_optimizer = True
    transient = ("untrained",)

    @checked
    def __init__(self, capacity: PositiveInt = 500, passes: PositiveInt | None = None) -> None:
        self.memory = Memory(capacity, "class_balanced")
        self.passes = passes

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.untrained = copy.deepcopy(model.state_dict())

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self.memory.offer_all(data, self.rng)
        model.load_state_dict(self.untrained)
        kept = self.memory.contents().as_samples()
        return kept[torch.arange(len(kept), device=self.spec.device).repeat(self.passes)]
