from contextlib import ExitStack
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import unfold

from cl_bench.doubles import as_double
from cl_bench.models import Classifier
from cl_bench.models.dense import product
from cl_bench.models.layers import weight_layers
from cl_bench.options import Fraction, checked
from cl_bench.scenarios import Samples, Spec
from cl_bench.strategies.base import Step, Strategy, Task
from cl_bench.strategies.default import Default


class GPM(Strategy):
    """Gradient projection memory: each layer changes only where old tasks' inputs to it do not reach.

    Saha, Garg and Roy 2021, "Gradient projection memory for continual learning". A layer's basis grows
    until it holds the share `threshold` of the energy of `samples` inputs. The weights that cannot be
    projected, such as biases and normalisation layers, are fixed after the first task.

    Departs from the paper: the optimiser's step is projected, and not the gradient. Under plain SGD that
    is the same, and it keeps the guarantee under Adam, momentum and weight decay.
    """

    threshold = Default(0.9)
    needs = frozenset({"boundaries"})
    roles = frozenset({"isolates"})
    transient = ("layers",)

    @checked
    def __init__(self, threshold: Fraction | None = None, samples: PositiveInt = 300) -> None:
        self.threshold = threshold
        self.samples = samples
        self.bases: dict[str, Tensor] = {}
        self.responses: dict[str, Tensor] = {}

    def _shared(self, model: Classifier) -> nn.Module:
        return model.backbone if model.head.per_task else model

    def setup(self, model: Classifier, spec: Spec) -> None:
        self.layers = {
            name: layer
            for name, layer in weight_layers(self._shared(model)).items()
            if layer.weight.requires_grad and getattr(layer, "groups", 1) == 1
        }

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        if task.index > 0:
            for part in self._shared(model).children():
                model.freeze(part)
            for layer in self.layers.values():
                layer.weight.requires_grad_(True)
        return data

    @torch.no_grad()
    def after_update(self, model: Classifier, step: Step) -> None:
        """Restore each layer's response to its basis, which undoes the part of the step within it."""
        for name, basis in self.bases.items():
            weight = self.layers[name].weight.view(-1, len(basis))
            weight += product(self.responses[name] - product(weight, basis), basis.T)

    @torch.no_grad()
    def end_task(self, model: Classifier, task: Task) -> None:
        few, energies = self._layer_inputs(model, task.train.sample(self.samples, self.rng))
        for name, layer in self.layers.items():
            weight = layer.weight.flatten(1)
            basis = self.bases.get(name, weight.new_zeros(weight.shape[1], 0))
            if name in energies:
                self.bases[name] = grow_basis(basis, energies[name], self.threshold)
            elif name in few:
                self.bases[name] = grow_basis_from_few(basis, torch.cat(few[name]), self.threshold)
            else:
                continue
            self.responses[name] = weight @ self.bases[name]

    def _layer_inputs(self, model: Classifier, data: Samples) -> tuple[dict[str, list[Tensor]], dict[str, Tensor]]:
        """Each layer's inputs, or a convolution's patches: as rows if they are few, else as a sum of outer products."""
        few: dict[str, list[Tensor]] = {}
        energies: dict[str, Tensor] = {}

        def record(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            x = inputs[0]
            if isinstance(layer, nn.Conv2d):
                padding = 0 if isinstance(layer.padding, str) else layer.padding
                x = unfold(x, layer.kernel_size, layer.dilation, padding, layer.stride).mT
            elif isinstance(layer, nn.Conv1d):
                padding = 0 if isinstance(layer.padding, str) else (0, *layer.padding)
                x = unfold(x[:, :, None], (1, *layer.kernel_size), (1, *layer.dilation), padding, (1, *layer.stride)).mT
            rows = x.flatten(0, -2)
            if 2 * len(data) * (len(rows) // len(x)) < rows.shape[1]:
                few.setdefault(name, []).append(rows.clone())
            else:
                energies[name] = energies.get(name, 0) + product(rows.T, rows)

        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
            for batch in data.batches(model.rows_per_pass):
                model(batch.x, batch.task_id)
        return few, energies


def grow_basis(basis: Tensor, energy: Tensor, threshold: float) -> Tensor:
    """The paper's equations 8 and 9: add the fewest new directions that bring the share held to `threshold`."""
    old = as_double(basis)
    energy = as_double(energy)
    outside = torch.eye(len(energy), device=energy.device) - old @ old.T
    values, directions = torch.linalg.eigh(outside @ energy @ outside)
    # What may stay outside: the faintest directions, and at least what is only rounding error.
    # Summed on the CPU, as older PyTorch has no deterministic cumsum of floats on CUDA.
    spare = values.cpu().cumsum(0).to(values.device) <= max(1 - threshold, 1e-6) * energy.trace()
    return torch.cat([basis, directions[:, ~spare].float().to(basis.device)], dim=1)


def grow_basis_from_few(basis: Tensor, inputs: Tensor, threshold: float) -> Tensor:
    """The same, within the span of the basis and the inputs, which for a wide layer is a far smaller space."""
    span = torch.linalg.qr(as_double(torch.cat([basis, inputs.T], dim=1))).Q
    within = as_double(inputs) @ span
    grown = grow_basis((span.T @ as_double(basis)).float(), within.T @ within, threshold)
    added = span.float() @ grown[:, basis.shape[1] :]
    return torch.cat([basis, added.to(basis.device)], dim=1)
