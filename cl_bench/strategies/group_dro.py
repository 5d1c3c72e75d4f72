import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Spec
from cl_bench.strategies.base import Step, Strategy


class GroupDRO(Strategy):
    """Group distributionally robust optimisation: the groups with the highest loss count the most.

    Sagawa et al. 2020, "Distributionally robust neural networks for group shifts", algorithm 1. With
    `by_label`, each group's classes count as groups of their own, as they do there.

    Departs from the paper: batches are the stream's, not drawn by group, and a group that a batch lacks
    keeps its share.
    """

    name = "group_dro"
    needs = frozenset({"groups"})

    @checked
    def __init__(self, step_size: NonNegativeFloat = 0.01, by_label: bool = True) -> None:
        self.step_size = step_size
        self.by_label = by_label

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.log_shares = torch.zeros(spec.n_groups * (spec.n_outputs if self.by_label else 1), device=spec.device)

    @torch.no_grad()
    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        batch = step.batch
        zeros = torch.zeros_like(self.log_shares)
        cell = batch.group * self.spec.n_outputs + batch.y if self.by_label else batch.group
        size = zeros.index_add(0, cell, batch.weights)
        within = batch.weights / size[cell].clamp(min=1e-12)
        per_sample = self.spec.objective.loss(step.logits.float(), batch.y, reduction="none")
        losses = zeros.index_add(0, cell, within * per_sample)

        before = self.log_shares.masked_fill(size == 0, -torch.inf)
        shares = (before + self.step_size * losses).log_softmax(0)
        self.log_shares = torch.where(size > 0, shares + before.logsumexp(0), self.log_shares)
        return {"sample_weight": within * shares.exp()[cell]}
