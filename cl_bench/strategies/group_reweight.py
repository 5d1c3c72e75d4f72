from dataclasses import replace

import torch
from pydantic import NonNegativeFloat

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.options import Name, checked, position_of
from cl_bench.scenarios import Batch, Samples, Spec
from cl_bench.strategies.base import Strategy, Task


class GroupReweight(Strategy):
    """Weighs samples so that each task has the group-by-label shares that were seen earlier.

    After the reweighing of Kamiran and Calders 2012. `weights` gives them instead: by group, one weight or
    one for each class. Groups that it does not name have weight 1.

    Departs from the paper: the target is the earlier shares, and not independence of group and label.
    """

    name = "group_reweight"
    needs = frozenset({"groups"})
    roles = frozenset({"reweights"})

    @checked
    def __init__(self, weights: dict[Name, NonNegativeFloat | list[NonNegativeFloat]] | None = None) -> None:
        self.given = weights
        if weights is None:
            self.needs = frozenset({"groups", "boundaries"})

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.weights = torch.ones(spec.n_tasks, spec.n_groups, spec.n_outputs, device=spec.device)
        self.earlier = torch.zeros_like(self.weights[0])
        for group, weight in (self.given or {}).items():
            column = position_of(group, spec.group_names)
            if column is None or (isinstance(weight, list) and len(weight) != spec.n_outputs):
                raise ConfigError(f"group_reweight takes 1 or {spec.n_outputs} weights for any of {spec.group_names}.")
            self.weights[:, column] = torch.tensor(weight, device=spec.device)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        if self.given is None:
            cells = task.train.group * self.spec.n_outputs + task.train.y
            counts = cells.bincount(minlength=self.earlier.numel()).view_as(self.earlier)
            # A pair that is new, or gone, has no share to restore.
            shared = (counts > 0) & (self.earlier > 0)
            ratio = (self.earlier / self.earlier[shared].sum()) / (counts / counts[shared].sum())
            self.weights[task.index] = ratio.where(shared, 1)
            self.earlier += counts * self.weights[task.index]
        return data

    def prepare_batch(self, batch: Batch) -> Batch:
        return replace(batch, weight=batch.weights * self.weights[batch.task, batch.group, batch.y])
