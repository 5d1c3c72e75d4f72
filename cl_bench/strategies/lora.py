from pydantic import PositiveFloat, PositiveInt

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.models.classifier import weight_layers
from cl_bench.models.lora import LoRALayer
from cl_bench.options import checked
from cl_bench.scenarios import Spec
from cl_bench.strategies.parts.experts import TaskExperts


class LoRA(TaskExperts):
    """A low-rank adapter per task on every Linear and Conv2d layer, over a frozen base.

    Hu et al. 2022, "LoRA: low-rank adaptation of large language models". `scale` is their alpha / rank.

    Departs from the paper: without pretrained weights, the base is what the first task learned.
    """

    transient = ("layers",)

    @checked
    def __init__(self, rank: PositiveInt = 8, scale: PositiveFloat = 2.0) -> None:
        self.rank = rank
        self.scale = scale

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        tasks = range(int(self.learns_base(model, 0)), spec.n_tasks)
        self.layers = []
        for name, layer in weight_layers(model.backbone).items():
            self.layers.append(LoRALayer(layer, tasks, self.rank, self.scale))
            model.backbone.set_submodule(name, self.layers[-1])
        if not self.layers:
            raise ConfigError("lora found no Linear or Conv2d layer to adapt below the model's head.")

    def select(self, model: Classifier, task: int) -> None:
        for layer in self.layers:
            layer.active = str(task)

    def unfreeze(self, model: Classifier, task: int) -> None:
        for layer in self.layers:
            layer.adapters[str(task)].requires_grad_(True)
