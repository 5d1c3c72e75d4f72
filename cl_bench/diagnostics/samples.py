"""Diagnostics about single samples: which are remembered, and which are lost."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch.nn.functional import adaptive_avg_pool2d

from cl_bench.diagnostics.base import Diagnostic
from cl_bench.metrics import History, Quantity, Stage
from cl_bench.strategies.parts.memory import Memory

_EXAMPLES = 8
_THUMBNAIL = 32


class MemoryComposition(Diagnostic):
    """How many samples of each task, class and group the strategy's memories hold."""

    def measure(self, stage: Stage) -> dict[str, Any] | None:
        members = getattr(stage.strategy, "members", {}).values()
        held = [
            value.contents().tags for m in members for value in vars(m).values() if isinstance(value, Memory) and value
        ]
        if not held:
            return None
        _, labels, tasks, groups = torch.cat(held).T
        return {"task": tasks.bincount(), "class": labels.bincount(), "group": groups.bincount()}

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        figure.set_figwidth(9)
        for axes, kind, first in zip(figure.subplots(1, 2, sharey=True), ("task", "class"), (1, 0), strict=True):
            width = max(len(measured[kind]) for measured in stages.values())
            counts = np.array(
                [np.pad(measured[kind], (0, width - len(measured[kind]))) for measured in stages.values()]
            )
            for index in range(width):
                axes.bar(list(stages), counts[:, index], bottom=counts[:, :index].sum(1), label=str(index + first))
            axes.set(xlabel="after task", ylabel="samples held")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            if width <= 10:
                axes.legend(title=kind, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


class Flips(Diagnostic):
    """The old tasks' test samples that each task turned from right to wrong, and from wrong to right."""

    quantities: Mapping[str, Quantity] = {"samples_lost": Quantity("lower")}

    def measure(self, stage: Stage) -> dict[str, Any]:
        seen = range(stage.index + 1)
        right = np.concatenate([stage.predictions[task] == stage.targets[task] for task in seen])
        measured: dict[str, Any] = {"right": base64.b64encode(np.packbits(right).tobytes()).decode()}
        if not stage.earlier or stage.earlier[-1] is None:
            return measured
        starts = np.cumsum([0, *(len(stage.targets[task]) for task in seen)])
        was_right = (
            np.unpackbits(np.frombuffer(base64.b64decode(stage.earlier[-1]["right"]), np.uint8))[: starts[-2]] > 0
        )
        lost = np.flatnonzero(was_right & ~right[: starts[-2]])
        examples = []
        for position in np.random.default_rng(0).permutation(lost)[:_EXAMPLES]:
            task = int(np.searchsorted(starts, position, side="right")) - 1
            row = position - starts[task]
            sample = stage.sequence.test[task][row : row + 1]
            example = {
                "task": task + 1,
                "row": sample.rows[0],
                "target": sample.y[0],
                "chosen": stage.predictions[task][row],
            }
            if (x := sample.load().x[0].float()).ndim == 3:
                small = adaptive_avg_pool2d(
                    x[:3] if len(x) > 2 else x[:1], (min(x.shape[1], _THUMBNAIL), min(x.shape[2], _THUMBNAIL))
                )
                example["image"] = (
                    (255 * (small - small.min()) / (small.max() - small.min() + 1e-9)).byte().permute(1, 2, 0)
                )
            examples.append(example)
        return measured | {"lost": len(lost), "gained": (~was_right & right[: starts[-2]]).sum(), "examples": examples}

    def summarise(self, history: History, measurements: list[Any]) -> dict[str, float | None]:
        counts = [measured["lost"] for measured in measurements if measured and "lost" in measured]
        return {"samples_lost": sum(counts) if counts else None}

    def describe(self, history: History, measurements: list[Any]) -> dict[str, Any]:
        flips = [m if m and "lost" in m else None for m in measurements]
        return {self.name: [m and {key: value for key, value in m.items() if key != "right"} for m in flips]}

    def plot(self, figure: Figure, stages: dict[int, Any]) -> None:
        grid = figure.add_gridspec(2, _EXAMPLES, height_ratios=[2.5, 1])
        axes = figure.add_subplot(grid[0, :], xlabel="during task", ylabel="test samples of old tasks")
        for offset, key, label in [(-0.2, "lost", "right → wrong"), (0.2, "gained", "wrong → right")]:
            axes.bar(np.array(list(stages)) + offset, [measured[key] for measured in stages.values()], 0.4, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        for column, example in enumerate(stages[max(stages)]["examples"]):
            if "image" in example:
                axes = figure.add_subplot(grid[1, column], title=f"{example['target']} → {example['chosen']}")
                axes.imshow(np.array(example["image"], dtype=np.uint8), cmap="gray")
                axes.set_axis_off()
