import torch
from pydantic import PositiveInt
from torch import Tensor

from cl_bench.models import MASKED, Classifier
from cl_bench.options import checked
from cl_bench.scenarios import Batch, Spec
from cl_bench.strategies.base import Step
from cl_bench.strategies.parts.rehearsal import Rehearsing


class ERACE(Rehearsing):
    """Replay with an asymmetric cross-entropy: new samples compete only among the classes of their batch.

    Caccia et al. 2022, "New insights on reducing abrupt representation change in online continual learning".

    Departs from the paper: the loss is the mean over new and replayed samples, not the sum of two means.
    """

    name = "er_ace"
    roles = frozenset({"rehearses", "replaces_loss"})

    @checked
    def __init__(self, capacity: PositiveInt = 500, batch_size: PositiveInt | None = None) -> None:
        super().__init__(capacity, batch_size)

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.unseen = torch.ones(spec.n_outputs, dtype=torch.bool, device=spec.device)

    def prepare_batch(self, batch: Batch) -> Batch:
        return self.append(batch, self.draw()) if self.memory else batch

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        absent = torch.ones_like(self.unseen).index_fill_(0, step.fresh.y, False)
        self.unseen &= absent
        hidden = self.unseen.repeat(len(step.batch), 1)
        hidden[: len(step.fresh)] = absent
        logits = step.logits.masked_fill(hidden, MASKED)
        return {"task": self.spec.objective.loss(logits, step.batch.y, reduction="none")}

    def after_update(self, model: Classifier, step: Step) -> None:
        if step.first_pass:
            self.memory.offer(step.fresh, self.rng)
