"""Diagnostics that show what a task did to the features, the weights and the decisions."""

from typing import Annotated, Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pydantic import Field, PositiveInt

from cl_bench.diagnostics.base import Diagnostic, evenly, fixed_sample, panels, weights_between
from cl_bench.doubles import as_double
from cl_bench.errors import ConfigError
from cl_bench.metrics import Stage
from cl_bench.options import checked
from cl_bench.scenarios import Samples

Count = Annotated[int, Field(ge=2)]
_CLASS_COLOURS: Any = {"cmap": "tab10", "vmin": -0.5, "vmax": 9.5}


def _seen_test_data(stage: Stage, count: int) -> Samples:
    return fixed_sample(Samples.concatenate(stage.sequence.test[: stage.index + 1]), count)


class FeatureMap(Diagnostic):
    """Test samples' features before and after each task, on the two principal axes of both together."""

    needs_weights_before = True

    @checked
    def __init__(self, samples: Count = 300) -> None:
        self.samples = samples

    @torch.no_grad()
    def measure(self, stage: Stage) -> dict[str, Any]:
        batch = _seen_test_data(stage, self.samples).load()
        with weights_between(stage, 0):
            before = stage.model.features(batch.x)
        both = as_double(torch.cat([before, stage.model.features(batch.x)]))
        left, lengths, _ = torch.linalg.svd(both - both.mean(0), full_matrices=False)
        points = torch.nn.functional.pad(left * lengths, (0, 1))[:, :2].round(decimals=3)
        return {"before": points[: len(batch)], "after": points[len(batch) :], "classes": batch.label}

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        shown = evenly(stages, 5)
        figure.set_size_inches(max(6.4, 2.6 * len(shown)), 5.6)
        grid = figure.subplots(2, len(shown), sharex="col", sharey="col", squeeze=False)
        for column, (number, measured) in zip(grid.T, shown.items(), strict=True):
            for axes, moment in zip(column, ("before", "after"), strict=True):
                dots = axes.scatter(
                    *np.array(measured[moment]).T, c=np.array(measured["classes"]) % 10, s=7, **_CLASS_COLOURS
                )
                axes.set(title=f"{moment} task {number}", xticks=[], yticks=[])
        figure.colorbar(dots, ax=figure.axes, ticks=range(10), label="class index, modulo 10", shrink=0.8)


class Interpolation(Diagnostic):
    """Accuracy on the old tasks and on the new one, along the straight line that spans a task's training."""

    needs_weights_before = True

    @checked
    def __init__(self, points: Count = 11, samples: PositiveInt = 500) -> None:
        self.points = points
        self.samples = samples

    @torch.no_grad()
    def measure(self, stage: Stage) -> dict[str, Any] | None:
        if stage.index == 0:
            return None
        tests = [fixed_sample(test, self.samples).load() for test in stage.sequence.test[: stage.index + 1]]
        shares = np.linspace(0, 1, self.points)
        accuracies = []
        for share in shares.tolist():
            with weights_between(stage, share):
                hits = [stage.scores(test.x, task).argmax(1) == test.y for task, test in enumerate(tests)]
            accuracies.append([as_double(of_task).mean().item() for of_task in hits])
        return {"shares": shares, "old": np.array(accuracies)[:, :-1].mean(1), "new": np.array(accuracies)[:, -1]}

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        for axes, measured in panels(figure, stages):
            for tasks, label in [("old", "old tasks"), ("new", "new task")]:
                axes.plot(measured["shares"], 100 * np.array(measured[tasks]), marker=".", label=label)
            axes.set(ylim=(-3, 103), xlabel="weights: before → after")
        figure.axes[0].set_ylabel("accuracy (%)")
        figure.axes[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


class DecisionBoundary(Diagnostic):
    """The prediction at every point of the plane, for data with two inputs. A head per task shows the latest."""

    @checked
    def __init__(self, resolution: Count = 100) -> None:
        self.resolution = resolution

    @torch.no_grad()
    def measure(self, stage: Stage) -> dict[str, Any]:
        spec = stage.sequence.spec
        if spec.input_shape != (2,):
            raise ConfigError(f"decision_boundary needs two inputs, as scenario=toy has, and not {spec.input_shape}.")
        everything = Samples.concatenate(stage.sequence.test).load().x.float()
        low, high = everything.amin(0).tolist(), everything.amax(0).tolist()
        across, up = (
            torch.linspace(*span, self.resolution, device=spec.device) for span in zip(low, high, strict=True)
        )
        plane = stage.scores(torch.cartesian_prod(across, up), stage.index).argmax(1).view(self.resolution, -1).T
        batch = _seen_test_data(stage, 300).load()
        return {"extent": [low[0], high[0], low[1], high[1]], "plane": plane, "points": batch.x, "outputs": batch.y}

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        for axes, measured in panels(figure, stages):
            axes.imshow(
                np.array(measured["plane"]) % 10, extent=measured["extent"], origin="lower", alpha=0.3, **_CLASS_COLOURS
            )
            across, up = np.array(measured["points"]).T
            axes.scatter(across, up, c=np.array(measured["outputs"]) % 10, s=6, **_CLASS_COLOURS)
            axes.set(xticks=[], yticks=[])
