from collections.abc import Iterator

from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from cl_bench.models import Classifier
from cl_bench.models.expert_switch import ExpertSwitch
from cl_bench.models.layers import weight_layers
from cl_bench.models.packing import Packed
from cl_bench.options import Share, checked
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Step, Task
from cl_bench.strategies.default import Default
from cl_bench.strategies.parts.experts import TaskExperts, tensors_apart_from


class PackNet(TaskExperts):
    """Each task trains the free weights, prunes the smallest of them, retrains, and keeps the rest for good.

    Mallya and Lazebnik 2018, "PackNet: adding multiple tasks to a single network by iterative pruning".
    `prune` is the share of the free weights that a task gives back; by default, all tasks keep equally
    many. As in the paper, biases and normalisation layers are fixed after the first task.

    Departs from the paper: retraining is the last share `retrain` of the task's budget, and not extra.
    """

    retrain = Default(0.5)
    resets_optimizer = True
    transient = ("packs",)

    @checked
    def __init__(self, prune: Share | None = None, retrain: Share | None = None) -> None:
        self.prune = prune
        self.retrain = retrain

    def setup(self, model: Classifier, spec: Spec) -> None:
        super().setup(model, spec)
        model.experts = ExpertSwitch()
        self.packs: list[tuple[Packed, nn.Parameter]] = []
        for layer in weight_layers(model.backbone).values():
            if isinstance(weight := layer.weight, nn.Parameter):
                self.packs.append((Packed(weight, model.experts), weight))
                register_parametrization(layer, "weight", self.packs[-1][0])

    def learns_base(self, model: Classifier, task: int) -> bool:
        return task == 0

    def backbone_of(self, model: Classifier, task: int) -> Iterator[Tensor]:
        packed = {id(weight) for _, weight in self.packs}
        others = tensors_apart_from(model.backbone, [pack for pack, _ in self.packs])
        yield from (tensor for tensor in others if id(tensor) not in packed)
        # Adding 0 turns -0.0 into 0.0, which would otherwise count as a change.
        yield from (pack.weight_for(task, weight) + 0 for pack, weight in self.packs)

    def unfreeze(self, model: Classifier, task: int) -> None:
        for pack, weight in self.packs:
            pack.open_free_entries()
            weight.requires_grad_(True)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self.pruned = False
        return super().begin_task(model, task, data)

    def after_update(self, model: Classifier, step: Step) -> None:
        if step.index + 1 >= (1 - self.retrain) * step.total:
            self._prune(step.task)

    def _prune(self, task: Task) -> None:
        if not self.pruned:
            keep = 1 / (self.spec.n_tasks - task.index) if self.prune is None else 1 - self.prune
            for pack, weight in self.packs:
                pack.prune(weight, keep)
            self.pruned = True

    def end_task(self, model: Classifier, task: Task) -> None:
        self._prune(task)  # In case a callback stopped the task early.
        for pack, weight in self.packs:
            pack.close(weight, task.index)
        super().end_task(model, task)
