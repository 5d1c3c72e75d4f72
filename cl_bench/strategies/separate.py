from collections.abc import Iterator

from torch import Tensor

from cl_bench.models import Classifier
from cl_bench.models.columns import Columns
from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.scenarios import Spec
from cl_bench.strategies.parts.experts import TaskExperts, tensors_apart_from


class Separate(TaskExperts):
    """A whole model per task: nothing is forgotten, and nothing is transferred.

    The "separate networks" of van de Ven, Tuytelaars and Tolias 2022.

    Departs from the paper: every model has the full size, and all start from the same weights.
    """

    layout = Columns
    transient = ("backbone",)

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        model.experts = ExpertSwitch()
        model.backbone = self.backbone = self.layout(model.backbone, spec.n_tasks, model.experts)

    def backbone_of(self, model: Classifier, task: int) -> Iterator[Tensor]:
        return tensors_apart_from(self.backbone.read_by(task), ())

    def unfreeze(self, model: Classifier, task: int) -> None:
        model.unfreeze(self.backbone.columns[task])
