"""Diagnostics from gradients, on training data."""

from collections import defaultdict
from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field, PositiveInt

from cl_bench.diagnostics.base import Diagnostic, evenly, fixed_sample, panels
from cl_bench.doubles import as_double
from cl_bench.metrics import Stage
from cl_bench.options import checked
from cl_bench.strategies.parts.experts import TaskExperts
from cl_bench.strategies.parts.fisher import fisher_diagonal

_NEAREST_TASKS = 20


class GradientCosine(Diagnostic):
    """The cosine between tasks' loss gradients. Below 0, a step on one task raises the other's loss."""

    @checked
    def __init__(self, samples: PositiveInt = 256) -> None:
        self.samples = samples

    def measure(self, stage: Stage) -> dict[str, Any] | None:
        weights = list(stage.model.trainable().values())
        head = stage.model.head
        # The next task too, unless its outputs are still masked.
        reach = stage.index + (1 if head.masks and not head.per_task else 2)
        tasks = range(min(reach, stage.sequence.spec.n_tasks))[-_NEAREST_TASKS:]
        members = getattr(stage.strategy, "members", {}).values()
        if not weights or any(isinstance(member, TaskExperts) for member in members):
            return None  # The tasks train no weight in common.
        gradients = weights[0].new_empty(len(tasks), sum(weight.numel() for weight in weights))
        for task, row in zip(tasks, gradients, strict=True):
            batch = fixed_sample(stage.sequence.train[task], self.samples).load()
            loss = stage.sequence.spec.objective.loss(stage.model(batch.x, task), batch.y)
            if not loss.requires_grad:
                return None
            torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights, materialize_grads=True)], out=row)
        parts = map(as_double, gradients.split(2**18, dim=1))
        products = torch.stack([part @ part.T for part in parts]).sum(0)
        lengths = torch.diagonal(products).sqrt().clamp(min=1e-12)
        return {"tasks": [task + 1 for task in tasks], "cosines": products / lengths.outer(lengths)}

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        for axes, measured in panels(figure, stages):
            tasks = measured["tasks"]
            image = axes.imshow(np.array(measured["cosines"], dtype=float), cmap="RdBu", vmin=-1, vmax=1)
            ticks = range(0, len(tasks), 1 + len(tasks) // 8)
            axes.set(
                xticks=ticks,
                yticks=ticks,
                xticklabels=tasks[:: ticks.step],
                yticklabels=tasks[:: ticks.step],
                xlabel="task",
            )
        figure.colorbar(image, ax=figure.axes, label="cosine of the gradients", shrink=0.8)


class FisherMass(Diagnostic):
    """The sum of the exact Fisher over each layer, with its standard error from `folds` disjoint samples."""

    @checked
    def __init__(self, samples: PositiveInt = 500, folds: Annotated[int, Field(ge=2)] = 5) -> None:
        self.samples = samples
        self.folds = folds

    def measure(self, stage: Stage) -> dict[str, Any] | None:
        data = fixed_sample(stage.sequence.train[stage.index], self.samples)
        if len(data) < self.folds:
            return None
        masses: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(self.folds))
        for fold in range(self.folds):
            for name, fisher in fisher_diagonal(
                stage.model, data[fold :: self.folds], "exact", np.random.default_rng(0)
            ).items():
                layer = "head" if name.startswith("head.") else name.rpartition(".")[0].removeprefix("backbone.0.")
                masses[layer][fold] += fisher.sum().item()
        return {
            layer: {"mass": mass.mean(), "error": mass.std(ddof=1) / self.folds**0.5} for layer, mass in masses.items()
        }

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        layers = list(dict.fromkeys(layer for measured in stages.values() for layer in measured))
        figure.set_figheight(max(4.2, 0.2 * len(layers)))
        axes, shown = figure.add_subplot(xscale="log", xlabel="Fisher mass, ± its standard error"), evenly(stages)
        for order, (number, measured) in enumerate(shown.items()):
            rows = [layers.index(layer) + 0.6 * (order / len(shown) - 0.5) for layer in measured]
            mass, error = ([entry[key] for entry in measured.values()] for key in ("mass", "error"))
            axes.errorbar(mass, rows, xerr=error, fmt="o", markersize=4, label=f"task {number}")
        axes.set_yticks(range(len(layers)), layers)
        axes.invert_yaxis()
        # A log axis would write its numbers as formulas, which the figures' style turns off.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
