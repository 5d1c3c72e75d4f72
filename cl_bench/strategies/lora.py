from collections.abc import Iterator

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.models.lora import LoRALayer, adaptable_layers, with_adapters
from cl_bench.options import Name, checked
from cl_bench.scenarios import Spec
from cl_bench.strategies.base import Step
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.experts import TaskExperts, tensors_apart_from


class LoRA(TaskExperts):
    """A low-rank adapter per task on every Linear, convolution, embedding and recurrent layer, over a frozen base.

    Hu et al. 2022, "LoRA: low-rank adaptation of large language models". `scale` is their alpha / rank.
    `targets` limits it to the layers whose names contain one of those texts. With `orthogonal`, a new
    adapter reads only directions that no earlier one reads: the penalty of O-LoRA (Wang et al. 2023), kept
    exactly in each layer for as long as its inputs have directions to spare.

    Departs from the paper: without pretrained weights, the base is what the first task learned.
    """

    scale = Default(4.0)
    transient = ("layers",)

    @checked
    def __init__(
        self,
        rank: PositiveInt = 8,
        scale: PositiveFloat | None = None,
        targets: list[Name] | None = None,
        orthogonal: bool = False,
    ) -> None:
        self.targets = targets
        self.orthogonal = orthogonal
        self.rank = rank
        self.scale = scale

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        tasks = range(int(self.learns_base(model, 0)), spec.n_tasks)
        candidates = adaptable_layers(model.backbone)
        for target in self.targets or [""]:
            if not any(target in name for name in candidates):
                raise ConfigError(f"lora found no layer to adapt named like '{target}' among {list(candidates)[:40]}.")
        model.experts = ExpertSwitch()
        for name, layer in candidates.items():
            if any(target in name for target in self.targets or [""]):
                model.backbone.set_submodule(name, with_adapters(layer, tasks, self.rank, self.scale, model.experts))
        self.layers = [layer for layer in model.backbone.modules() if isinstance(layer, LoRALayer)]

    def backbone_of(self, model: Classifier, task: int) -> Iterator[Tensor]:
        yield from tensors_apart_from(model.backbone, [layer.adapters for layer in self.layers])
        for layer in self.layers:
            if str(task) in layer.adapters:
                yield from layer.adapters[str(task)].parameters()

    def unfreeze(self, model: Classifier, task: int) -> None:
        for layer in self.layers:
            layer.adapters[str(task)].requires_grad_(True)
            if self.orthogonal:
                layer.avoid_earlier(task)

    def after_update(self, model: Classifier, step: Step) -> None:
        for layer in self.layers if self.orthogonal else ():
            layer.project()
