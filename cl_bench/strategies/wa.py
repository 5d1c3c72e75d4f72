import torch
from pydantic import PositiveFloat, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier, Cosine
from cl_bench.options import checked
from cl_bench.scenarios import Spec
from cl_bench.strategies.base import Task
from cl_bench.strategies.parts.exemplars import DistillingOldClasses


class WA(DistillingOldClasses):
    """Weight aligning: after a task, the new classes' rows of the head are scaled to the old rows' mean norm.

    Zhao et al. 2020, "Maintaining discrimination and fairness in class incremental learning". The aligned model
    is evaluated, and is the next teacher. The classes seen so far share `capacity`, unless `per_class` fixes each
    one's part of it.

    Departs from the paper, as PyCIL does: the head's weights are not clipped at zero, and it keeps its biases,
    which are not scaled. Unlike both, with `shrink_only` the new rows are never lengthened. The paper finds them
    longer than the old; after brief training they are shorter, and lengthening them adds to the bias.
    """

    @checked
    def __init__(
        self,
        capacity: PositiveInt | None = None,
        per_class: PositiveInt | None = None,
        temperature: PositiveFloat = 2.0,
        shrink_only: bool = True,
    ) -> None:
        super().__init__(capacity, per_class, temperature)
        self.shrink_only = shrink_only

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        if any(isinstance(layer, Cosine) for layer, _ in model.head.blocks()):
            raise ConfigError(
                "wa aligns the norms of the head's rows, which train.head=cosine ignores. "
                "Set train.head=linear or growing."
            )

    def end_task(self, model: Classifier, task: Task) -> None:
        if self.old_outputs(task).any():
            self._align(model, task)
        super().end_task(model, task)

    @torch.no_grad()
    def _align(self, model: Classifier, task: Task) -> None:
        new = self.spec.task_mask[task.index]
        norms = torch.zeros(self.spec.n_outputs, device=self.spec.device)
        for layer, outputs in model.head.blocks():
            norms[outputs] = layer.weight.norm(dim=1).float()
        gamma = norms[self.old_outputs(task)].mean() / norms[new].mean()
        if self.shrink_only:
            gamma = gamma.clamp(max=1)
        for layer, outputs in model.head.blocks():
            layer.weight[new[outputs]] *= gamma
