from collections.abc import Iterator
from functools import partial
from typing import Annotated, cast

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.optim import Adam
from torch.optim.lr_scheduler import CosineAnnealingLR

from cl_bench.models import Classifier
from cl_bench.models.bias_correction import BiasCorrectedHead, Correction
from cl_bench.options import checked
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Phase, Step, Task
from cl_bench.strategies.parts.exemplars import DistillingOldClasses


class BiC(DistillingOldClasses):
    """Bias correction: a second stage fits a scale and a shift of the new classes' logits on balanced data.

    Wu et al. 2019, "Large scale incremental learning". The first stage leaves out the share `held_out` of the old
    classes' exemplars, and as many samples of each new class. The second takes `steps` steps on those, with the
    network frozen and, as in the authors' code, `shift_decay / 2` times the squared shift added to the loss. The
    corrected model is the next teacher. `capacity` and `per_class` are as in `ICaRL`.

    Departs from the paper, as PyCIL does: old classes keep their corrections, where the authors apply only the
    latest, and the held-out exemplars are drawn anew in each task. Unlike both, the second stage uses Adam from the
    rate `lr` on a cosine, so that it does not depend on the run's optimiser or budget.
    """

    @checked
    def __init__(
        self,
        capacity: PositiveInt | None = None,
        per_class: PositiveInt | None = None,
        temperature: PositiveFloat = 2.0,
        held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.1,
        steps: PositiveInt = 100,
        lr: PositiveFloat = 0.05,
        shift_decay: NonNegativeFloat = 0.1,
    ) -> None:
        super().__init__(capacity, per_class, temperature)
        self.held_out = held_out
        self.steps = steps
        self.lr = lr
        self.shift_decay = shift_decay

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        model.head = BiasCorrectedHead(model.head, spec)
        model.freeze(model.head.corrections)

    def phases(self, model: Classifier, task: Task, data: Samples) -> Iterator[Phase]:
        of_old_classes = data.y[self.old_outputs(task)[data.y]]
        if len(of_old_classes) == 0:
            yield Phase(data)
            return
        exemplars_per_class = len(of_old_classes) / len(of_old_classes.unique())
        training, balanced = hold_out(data, max(int(self.held_out * exemplars_per_class), 1), self.rng)
        yield Phase(training)

        correction = _correction(model, task)
        model.unfreeze(correction)
        yield Phase(
            balanced,
            name="bias_correction",
            parameters=correction.parameters(),
            optimizer=partial(Adam, lr=self.lr),
            scheduler=CosineAnnealingLR,
            steps=self.steps,
            alone=True,
        )
        model.freeze(correction)

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        if step.phase == "bias_correction":
            return {"shift_decay": self.shift_decay / 2 * _correction(model, step.task).beta.square()}
        return super().loss(model, step)


def _correction(model: Classifier, task: Task) -> Correction:
    return cast(Correction, cast(BiasCorrectedHead, model.head).corrections[task.index])


def hold_out(data: Samples, per_class: int, rng: np.random.Generator) -> tuple[Samples, Samples]:
    """The rows to train on, and `per_class` other rows of every class.

    A small class gives at most half of its rows, which are repeated to keep the balance. A lone row is in both.
    """
    classes = data.y.numpy(force=True)
    trains = np.ones(len(data), dtype=bool)
    balanced = []
    for output in np.unique(classes):
        rows = rng.permutation(np.flatnonzero(classes == output))
        spare = rows[: min(per_class, len(rows) // 2)]
        trains[spare] = False
        balanced.append(np.resize(spare if len(spare) else rows, per_class))
    return data[np.flatnonzero(trains)], data[np.concatenate(balanced)]
