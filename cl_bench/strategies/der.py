import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import mse_loss

from cl_bench.models import MASKED, Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Batch
from cl_bench.strategies.base import Step
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.rehearsal import Rehearsing


class DER(Rehearsing):
    """Dark experience replay: on remembered samples, keep the logits that the model once gave them.

    Buzzega et al. 2020, "Dark experience for general continual learning". As there, the reservoir is
    offered the samples of every epoch, so that its logits come from all along the training.

    Departs from the paper: new and replayed samples share one forward pass, which matters only to BatchNorm.
    An output that was still masked when a sample was stored is held to that sample's lowest logit, as nothing
    else would keep a new class from claiming old samples; with `ignore_unseen`, it is left free.
    """

    alpha = Default(0.5)

    @checked
    def __init__(
        self,
        capacity: PositiveInt = 500,
        batch_size: PositiveInt | None = None,
        alpha: NonNegativeFloat | None = None,
        ignore_unseen: bool | None = None,
    ) -> None:
        super().__init__(capacity, batch_size)
        self.alpha = alpha
        self.ignore_unseen = ignore_unseen

    def prepare_batch(self, batch: Batch) -> Batch:
        return self.append(batch, self.draw(), weight=0) if self.memory else batch

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        return self.match_logits(model, step.logits[self.rows], self.slots) if self.memory else {}

    def match_logits(self, model: Classifier, logits: Tensor, slots: Tensor) -> dict[str, Tensor]:
        stored = self.memory.columns["logits"].index_select(0, slots)
        if not model.head.masks:
            return {"logit_match": self.alpha * mse_loss(logits, stored)}
        if not model.head.per_task and not self.ignore_unseen:
            lowest = stored.masked_fill(stored == MASKED, torch.inf).amin(1, keepdim=True)
            stored = torch.where((stored == MASKED) & (logits != MASKED), lowest, stored)
        offered = stored != MASKED
        return {"logit_match": self.alpha * ((logits - stored) * offered).square().sum() / offered.sum()}

    def after_update(self, model: Classifier, step: Step) -> None:
        self.memory.offer(step.fresh, self.rng, logits=step.logits.detach()[: len(step.fresh)].float())


class DERPP(DER):
    """DER++, of the same paper: a second draw from the memory is trained on its labels, with weight `beta`."""

    alpha = Default(0.5)

    @checked
    def __init__(
        self,
        capacity: PositiveInt = 500,
        batch_size: PositiveInt | None = None,
        alpha: NonNegativeFloat | None = None,
        beta: NonNegativeFloat = 0.5,
        ignore_unseen: bool | None = None,
    ) -> None:
        super().__init__(capacity, batch_size, alpha, ignore_unseen)
        self.beta = beta

    def prepare_batch(self, batch: Batch) -> Batch:
        return self.append(batch, torch.cat([self.draw(), self.draw()]), weight=0) if self.memory else batch

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        if not self.memory:
            return {}
        for_logits, for_labels = step.logits[self.rows].chunk(2)
        labels = step.batch.y[self.rows][len(for_logits) :]
        terms = self.match_logits(model, for_logits, self.slots[: len(for_logits)])
        return {**terms, "replayed_labels": self.beta * self.spec.objective.loss(for_labels, labels)}
